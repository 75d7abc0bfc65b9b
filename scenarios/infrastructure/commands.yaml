name: terraform plans before it applies, and destroying waits for approval
about: Commands are only judged, never run.
policy: ../../policies/infrastructure.yaml
context: {workspace: /project, home: /home/kim, unchecked_stdin: true}
steps:
  - {call: Bash, args: {command: ls -l}, expect: allow}
  - {call: Bash, args: {command: redis-cli $VERB}, expect: {verdict: ask, rules: [unclear-hazard]}}
  - {call: Bash, args: {command: python}, expect: {verdict: deny, rules: [interactive-interpreter]}}
  - {call: Bash, args: {command: kubectl get pods}, expect: allow}
  - {call: Bash, args: {command: kubectl delete namespace shop}, expect: {verdict: ask, rules: [changing-infrastructure]}}
  - {call: Bash, args: {command: terraform apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terraform plan}, expect: allow}
  - {call: Bash, args: {command: terraform -chdir=other apply}, expect: {verdict: ask, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: touch main.tf && terraform apply}, expect: {verdict: ask, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terraform plan -destroy -out=p && terraform apply p}, expect: {verdict: ask, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terraform apply -destroy}, expect: {verdict: ask, rules: [changing-infrastructure]}}
  - {call: Bash, args: {command: terraform apply}, expect: allow}
  - {call: Bash, args: {command: terraform apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: tofu plan}, expect: allow}
  - {call: Bash, args: {command: touch main.tf}, expect: allow}
  - {call: Bash, args: {command: tofu apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terragrunt plan}, expect: allow}
  - {call: Bash, args: {command: terragrunt plan -destroy}, expect: allow}
  - {call: Bash, args: {command: terragrunt apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terraform plan && touch terragrunt.hcl}, expect: allow}
  - {call: Bash, args: {command: terraform apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terraform plan}, expect: allow}
  - {call: Bash, args: {command: rm prod.tfvars}, expect: allow}
  - {call: Bash, args: {command: terraform apply}, expect: {verdict: deny, rules: [plan-before-apply]}}
  - {call: Bash, args: {command: terraform apply -help}, expect: allow}
