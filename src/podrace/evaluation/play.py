"""SHIM"""

from podrace.evaluation.evaluate import play_until_stopped as play_until_stopped
