version: 1
name: credentials
about: Asks before a shell command prints a token, a password or the environment.
include: [shell]

define:
  prints_secret: "'prints_secret' in sure.hazards"

rules:
  printing-secret:
    tools: [Bash]
    require: not prints_secret
    otherwise: ask
    message: This may print a secret, which needs a person's approval. To see a variable that is no secret, name it.
