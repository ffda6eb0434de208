"""Makes every reconstruction end with a warning, so that showing one is tested apart from what calls for one."""

import logging

from sparsect import Reconstruction

WARNING = "<Noise> of ±3% explains\nless (fall_back={})."
plain_iteration = Reconstruction.__iter__


def warning_iteration(job):
    yield from plain_iteration(job)
    job.warnings.append(WARNING.format(job.fall_back))
    logging.getLogger("sparsect.reconstruction").warning("%s", job.warnings[-1])


if __name__ == "__main__":
    from sparsect_bundles.cli import main

    Reconstruction.__iter__ = warning_iteration
    main()
