version: 1
unlisted_tools: deny

records:
  plan[env]: the planned changes
facts:
  deployed(env): the release is deployed

tools:
  get_plan:
    params: {env: string}
    read_only: true
    effects: [learn: "plan[args.env]"]
  deploy:
    params: {env: {enum: [staging, prod]}}
    effects: [set: deployed(args.env)]

rules:
  plan-first:
    tools: [deploy]
    require: known(plan[args.env]) and not deployed(args.env)
    message: Deploy each environment once, after reading its plan.
  lead-deploys:
    tools: [deploy]
    require: context.agent == 'lead'
    message: Only the lead agent deploys.
  production-change:
    tools: [deploy]
    when: args.env == 'prod'
    otherwise: ask
    message: A production deploy needs two site reliability engineers.
    approval: {count: 2, roles: [sre], exclude: context.user, show: {plan: "plan[args.env]"}}
