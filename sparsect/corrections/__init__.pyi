from .beam_hardening import correct_beam_hardening as correct_beam_hardening
from .correction import align_axis as align_axis
from .correction import correct as correct
from .correction import corrected as corrected
from .correction import mend_bad_rays as mend_bad_rays
from .correction import remove_rings as remove_rings
from .flat_field import normalised as normalised
from .truncation import extend_views as extend_views
