version: 1
name: data_loss
about: Asks before a shell command deletes data in a database, a volume, a bucket or another service.
include: [shell]

rules:
  deleting-data:
    tools: [Bash]
    # The policy `git` judges git by the state of the repository.
    require: >-
      'deletes_data' not in sure.hazards
      and not any('discards_work' in c.hazards for c in sure.commands if c.program != 'git')
    otherwise: ask
    message: This deletes data that may not be recoverable, which needs a person's approval.
