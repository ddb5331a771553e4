name: python
description: Installs the packages of the Python project in the workspace, for the sandbox's user.
network:
  rules:
    - host: pypi.org
    - host: files.pythonhosted.org
env:
  PIP_DISABLE_PIP_VERSION_CHECK: 1
  PYTHONDONTWRITEBYTECODE: 1
setup:
  - |
    if [ -f requirements.txt ]; then pip install --user --requirement requirements.txt
    elif [ -f pyproject.toml ]; then pip install --user --editable .
    fi
