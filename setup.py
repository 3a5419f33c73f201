"""The repository's root is the package, as a Hub repository's root is its code."""

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithoutSetupScript(build_py):
    def find_package_modules(self, package, package_dir):
        return [found for found in super().find_package_modules(package, package_dir) if found[1] != "setup"]


setup(
    package_dir={"vlgbert": "."},
    packages=["vlgbert", *(f"vlgbert.{name}" for name in find_packages(exclude=["benchmarks*"]))],
    package_data={"": ["recipes/*.toml", "templates/*"]},
    cmdclass={"build_py": BuildWithoutSetupScript},
)
