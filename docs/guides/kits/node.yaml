name: node
description: Installs the packages of the Node project in the workspace.
network:
  rules:
    - host: registry.npmjs.org
env:
  NPM_CONFIG_AUDIT: false
  NPM_CONFIG_FUND: false
  NPM_CONFIG_UPDATE_NOTIFIER: false
setup:
  - |
    if [ -f package-lock.json ]; then npm ci
    elif [ -f package.json ]; then npm install --no-package-lock
    fi
