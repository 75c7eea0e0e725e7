from ..families import Families

FAMILIES = Families("cuda")
