"""The paper's figures: for each, a study file and a module that draws its results."""

FIGURES = (
    "rate",
    "dimension",
    "sparsity-horizon",
    "chicken-egg",
    "theorem",
    "bandits",
    "simulator",
)
