"""pip installs the Python code, as pyproject.toml describes it. colcon also builds the messages and the node."""

from setuptools import setup

setup()
