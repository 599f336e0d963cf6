"""Figure 7: does figure 2 hold with continuous states, unknown rewards and no tuning?"""

from jsparserl.studies.paper.dimension import against_dimension
from jsparserl.studies.paper.experiment import Experiment, Finding

TITLE = "Dimension in a simulator"


def find(experiment: Experiment) -> Finding:
    """Each agent's final regret against d."""
    return against_dimension(
        experiment,
        "The states are continuous, and the rewards must be learned. Each policy's regret is the "
        "mean of its suboptimality gaps over fresh rollouts.",
    )
