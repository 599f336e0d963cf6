from .dense import LeastSquares as LeastSquares
from .dense import Ridge as Ridge
from .grouped import GroupLasso as GroupLasso
from .sparse import ElasticNet as ElasticNet
from .sparse import Lasso as Lasso
