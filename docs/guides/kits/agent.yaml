# First store the key:
#   printf %s "$ANTHROPIC_API_KEY" | sandbar secret set anthropic --host api.anthropic.com
name: agent
description: Installs Claude Code, which uses a key that the sandbox never holds.
include: [node.yaml]
network:
  rules:
    - host: api.anthropic.com
      headers:
        X-Api-Key: ${secret:anthropic}
env:
  # The agent wants some key, and the gate replaces this one.
  ANTHROPIC_API_KEY: added-by-the-gate
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
files:
  - path: /home/user/.claude/CLAUDE.md
    content: |
      You work in a sandbox, on a copy of the repository. Commit your work; it is reviewed as a branch.
setup:
  - npm install --global --prefix ~/.local @anthropic-ai/claude-code
