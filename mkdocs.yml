# The manual as a site: `uv run --group docs mkdocs serve`. It loads nothing from other hosts.
site_name: jsparserl
strict: true
hooks: [.ci/site_pages.py]
watch: [README.md, jsparserl]
use_directory_urls: false
dev_addr: 127.0.0.1:8000

nav:
  - Home: index.md
  - Start here:
      - Tutorial: tutorial.md
      - What to choose: choosing.md
      - errors.md
      - glossary.md
  - Your problem:
      - environments.md
      - simulators.md
      - features.md
      - logs.md
      - bandits.md
  - Learners:
      - agents.md
      - lasso-fqi.md
      - adapters.md
  - Experiments:
      - concepts.md
      - studies.md
      - statistics.md
  - The paper:
      - paper.md
      - hard-instance.md
      - reproduce.md
  - The project:
      - performance.md
      - architecture.md
      - contributing.md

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
