"""Advice goes here and not into warnings, which some programs turn into errors."""

import logging

logger = logging.getLogger("ringloader")
