"""A made-up detector. Copied to control/detectors/made_up.py, with `"made_up",` in DETECTORS."""

from trimtab.control.detectors.base import finding


def detect(run):
    if run.job.tags.get("made_up"):
        yield finding("made_up", "It was tagged as made up.", run.wall_seconds, advice="leave out that tag")
