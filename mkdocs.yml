# The manual as a site: `uv run --group docs mkdocs serve`. It loads nothing from other hosts.
site_name: jsparserl
strict: true
hooks: [.ci/site_pages.py]
watch: [README.md, jsparserl]
use_directory_urls: false
dev_addr: 127.0.0.1:8000

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Choose a learner: choosing.md
      - Bring a table: environments.md
      - Bring a simulator: simulators.md
      - Learn from raw observations: raw.md
      - Build features: features.md
      - Learn from a log: logs.md
      - Run bandits: bandits.md
      - Use or write a learner: agents.md
      - Compare learners: studies.md
      - Use Gymnasium or gymnax: adapters.md
  - Reference:
      - concepts.md
      - lasso-fqi.md
      - statistics.md
      - errors.md
      - glossary.md
      - performance.md
      - architecture.md
      - contributing.md
  - The paper:
      - paper.md
      - hard-instance.md
      - reproduce.md

validation:
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]

markdown_extensions:
  - pymdownx.betterem # leaves V* and Q* alone
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # as GitHub does

plugins:
  - search:
      separator: '[\s\-.,()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            extensions: [".ci/site_pages.py:FenceExamples"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_attribute_values: false
            separate_signature: true
            inherited_members: [named]
            filters: ["!^_"]
