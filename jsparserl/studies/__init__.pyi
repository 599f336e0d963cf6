from .study import Study as Study
from .study import load_study as load_study
from .sweeping import list_cells as list_cells
from .writing import write_table as write_table
