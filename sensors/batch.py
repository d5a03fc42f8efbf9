"""Forwards a name that has moved, until its importer has been changed."""

from .schedulers.scan import Member as Member
