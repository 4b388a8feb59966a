"""The Example messages, in a pool that cannot clash with TensorFlow's."""

from ..proto import *  # noqa: F403
