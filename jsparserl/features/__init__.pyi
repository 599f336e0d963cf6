from . import action_sets as action_sets
from .bases import fourier as fourier
from .bases import rbf as rbf
from .bases import tiles as tiles
from .maps import FeatureMap as FeatureMap
from .maps import constant as constant
from .maps import irrelevant as irrelevant
from .maps import join as join
