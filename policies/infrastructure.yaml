version: 1
name: infrastructure
about: Requires a plan before `terraform apply`, and asks before a shell command destroys or stops infrastructure.
include: [shell]

constants:
  terraform_programs: [terraform, tofu, terragrunt]

facts:
  terraform_planned(directory): a plan of the current configuration was shown, and has not been applied

define:
  runs_terraform(c, verb): >-
    c.program in terraform_programs and verb in ([c.subcommand] + c.operands[:1])
    and '--destroy' not in c.flags and '--help' not in c.flags
  invalidates_plan(c): >-
    c.program in terraform_programs and ('--destroy' in c.flags or 'changes_infrastructure' in c.hazards)
    or any(f.suffix in ['.tf', '.tfvars', '.hcl'] for f in c.writes + c.deletes)
  terraform_applies: "[c for c in sure.commands if runs_terraform(c, 'apply')]"

tools:
  Bash:
    effects:
      - clear: terraform_planned(_)
        if: any(invalidates_plan(c) for c in sure.commands)
        even_on_error: true
      - set: terraform_planned(c.directory)
        for: c in sure.passed if runs_terraform(c, 'plan')
        if: not any(invalidates_plan(other) for other in c.later)
        example: {command: terraform plan}

rules:
  plan-before-apply:
    tools: [Bash]
    require: >-
      all(terraform_planned(c.directory) and not any(invalidates_plan(other) for other in c.earlier)
          for c in terraform_applies)
    otherwise: ask
    message: Run `terraform plan` in this directory as a separate command, and read its output before you apply.
  changing-infrastructure:
    tools: [Bash]
    require: all(runs_terraform(c, 'apply') for c in sure.commands if 'changes_infrastructure' in c.hazards)
    otherwise: ask
    message: This destroys or stops infrastructure, which needs a person's approval.
