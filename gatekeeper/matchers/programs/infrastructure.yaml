# Infrastructure as code, clouds and hosting platforms.

terraform tofu terragrunt:
  single_dash: true
  options: chdir,working-dir,terragrunt-working-dir=d var= var-file=r target= replace= out=w state= destroy
  subcommands: {fmt: {rewrites: true}}
  hazards:
    changes_infrastructure:
      - apply|destroy|taint|force-unlock|destroy-all|apply-all
      - run-all|run|stack ... apply|destroy
      - state rm|mv|push|replace-provider
      - workspace delete
    prints_secret: [state pull, output --json|--raw]
terraform: {has_subcommand: true}
pulumi:
  options: s,stack= C,cwd=d m,message=
  harmless: [--preview-only]
  hazards:
    changes_infrastructure: [destroy|down|cancel, up|update -y|--yes|-f|--skip-preview, stack|env rm, state delete|remove]
    prints_secret: [--show-secrets]
cdk cdktf sst serverless sls sam amplify copilot azd eb:
  package_binary: true
  hazards: {changes_infrastructure: ["... destroy|remove|delete|down|terminate"]}
ansible:
  options: m,module-name= a,args=remote i,inventory= l,limit= u,user= e,extra-vars=
  harmless: [-C|--check]
  hazards: {changes_infrastructure: ["-a=*rm?-*|*state=absent*|*state=stopped*|*reboot*|*shutdown*|*mkfs*", -m=*reboot]}
ansible-playbook:
  options: i,inventory= l,limit= u,user= e,extra-vars= t,tags=
  harmless: [-C|--check|--syntax-check|--list-tasks|--list-hosts|--list-tags]
  hazards: {changes_infrastructure: ["* !-l"]}
pssh parallel-ssh pdsh clush: {network: true, wraps: 0, remote: true, options: "h,hosts= H,host= l,user= w= g= p= t= o= x= O="}
juju: {extends: (unknown), hazards: {changes_infrastructure: [remove-*|kill-controller]}}
aws-nuke cloud-nuke: {hazards: {changes_infrastructure: ["... !--version"]}}
nomad: {single_dash: true, hazards: {changes_infrastructure: ["stop", "... stop|purge|delete|drain"]}}
consul: {single_dash: true, hazards: {deletes_data: ["... delete|deregister", snapshot restore], changes_infrastructure: [leave|force-leave]}}

aws:
  network: true
  has_subcommand: true
  operands: cloud
  options: >-
    desired-count= profile= region= endpoint-url= output= query= color= ca-bundle=r cli-read-timeout= cli-connect-timeout=
    cli-binary-format= exclude= include= description= query-string=sql sql=sql statement=sql
  sql_dialect: postgres
  dry_run: [--dryrun]
  harmless: ["* * help $", --generate-cli-skeleton]
  hazards:
    deletes_data:
      - s3 rm|rb
      - s3 mv s3://*
      - s3api put-bucket-lifecycle*|abort-multipart-upload
      - s3api put-bucket-versioning --versioning-configuration=*Suspended*
      - logs put-retention-policy
      - ssm send-command --parameters=*rm?-r*|*rm?-fr*|*mkfs*|*shutdown*|*reboot*
      - s3 sync --delete
      - "* delete-*|batch-delete-*|admin-delete-*|purge-*|expire-*|schedule-key-deletion"
    changes_infrastructure:
      - "* terminate-*|deregister-*|remove-*|revoke-*|detach-*|disable-*|deactivate-*|release-address|close-account"
      - "* stop-instances|stop-db-*|stop-task|stop-logging|reboot-*|leave-organization"
      - "* disassociate-*|unsubscribe|cancel-*|suspend-*|failover-*|reset-*|put-bucket-policy|put-bucket-acl"
      - "* update-*|set-*|put-* --desired-count|--desired-capacity|--max-size|--reserved-concurrent-executions=0"
      - "* update-* --status=Inactive"
      - "* modify-* --no-deletion-protection"
      - cloudfront create-invalidation
      - apigateway flush-*
      - ssm put-parameter --overwrite
      - ec2 authorize-security-group-ingress --cidr=0.0.0.0/0
      - secretsmanager put-secret-value|update-secret|rotate-secret
      - route53 change-resource-record-sets --change-batch=*delete*
    prints_secret:
      - secretsmanager get-secret-value|batch-get-secret-value
      - ssm get-parameter* --with-decryption
      - configure export-credentials
      - configure get *secret*|*token*
      - sts get-session-token|get-federation-token|assume-role*
      - "* get-login-password|get-authorization-token|get-token|create-access-key|get-role-credentials"
      - kms decrypt
awslocal: {alias_of: aws}
gcloud:
  network: true
  operands: cloud
  options: >-
    project= account= configuration= region= zone= format= filter= description= impersonate-service-account= ddl=sql
    sql=sql
  sql_dialect: postgres
  subcommands: {compute ssh: {options: command=remote}}
  hazards:
    deletes_data: ["... delete|delete-*|bulk-delete|destroy|purge|untag", "... subscriptions seek", "... storage rm", storage rsync --delete-unmatched-destination-objects]
    changes_infrastructure:
      - "... instances|versions|clusters stop|reset|suspend"
      - "... remove-iam-policy-binding|set-iam-policy|disable|failover|unlink|abandon-instances"
      - "... resize --num-nodes|--size=0"
      - "... backups restore"
      - dns record-sets transaction execute|remove
    prints_secret: ["... print-access-token|print-identity-token|print-refresh-token", "... secrets versions access"]
gsutil:
  network: true
  operands: cloud
  options: h= o= u= i=
  dry_run: [rsync -n]
  hazards: {deletes_data: [rm|rb, rsync -d, "mv gs://*", lifecycle set]}
bq:
  network: true
  options: project_id= location= format= dataset_id=
  subcommands: {query: {operands: sql, sql_dialect: bigquery}}
  harmless: [--dry_run]
  hazards: {deletes_data: [rm|truncate, load|query --replace]}
az:
  network: true
  operands: cloud
  options: subscription= g,resource-group= n,name= o,output= query= l,location= description= m,method=
  harmless: [--what-if|-h, extension remove, deployment * what-if|validate]
  subcommands:
    vm run-command: {options: scripts=remote}
    postgres|mysql flexible-server execute: {sql_dialect: postgres, options: "q,querytext=sql"}
  hazards:
    deletes_data: ["... delete|delete-*|purge|remove|untag", search * delete, rest -m=DELETE]
    changes_infrastructure: ["vm|vmss|aks|webapp stop|deallocate", deployment ... --mode=Complete, "... keys|key|credential renew|regenerate|reset"]
    prints_secret: [account get-access-token, keyvault secret show|download, "... keys|credential list|show", "... show-connection-string"]
azcopy: {network: true, hazards: {deletes_data: [rm|remove, sync --delete-destination]}}

doctl hcloud linode-cli oci scw ibmcloud aliyun openstack vultr-cli fastly akamai databricks stripe twilio sentry-cli:
  extends: (service)
algolia splunk newrelic pd datadog-ci dog grafana-cli ldcli flipt unleash deck kong apigeecli auth0 okta: {extends: (service)}
shopify contentful sanity convex upstash cloudflared flarectl cf civo exo yc tccli confluent temporal meilisearch: {extends: (service)}
amtool: {extends: (unknown), hazards: {deletes_data: [silence expire]}}
split: {hazards: {deletes_data: ["* delete|kill"]}}
rndc: {hazards: {changes_infrastructure: [delzone|stop|halt]}}
deck: {hazards: {changes_infrastructure: ["... sync"]}}
stripe: {hazards: {deletes_data: ["refunds create", "api_keys roll"]}}
salt: {hazards: {changes_infrastructure: ["* cmd.*|file.remove|pkg.remove|pkg.purge|system.*|service.stop"]}}
heroku:
  extends: (unknown)
  network: true
  options: a,app= r,remote= confirm=
  subcommands: {run: {wraps: 0, remote: true}, "pg:psql|psql": {sql_dialect: postgres, options: "c,command=sql"}}
  hazards:
    deletes_data: ["pg:reset|pg:backups:restore|pg:copy|config:unset|*:remove|*:clear"]
    changes_infrastructure: ["ps:scale|dyno:scale|scale ... *=0", "ps:stop|dyno:stop|maintenance:on|releases:rollback|rollback"]
    prints_secret: ["auth:token|config|config:get|pg:credentials:url"]
fly flyctl:
  extends: (unknown)
  network: true
  subcommands: {ssh console: {options: "C,command=remote"}}
  hazards: {changes_infrastructure: [scale count 0, secrets unset, ips release], prints_secret: [auth token]}
vercel netlify ntl wrangler firebase railway render modal:
  extends: (unknown)
  network: true
  package_binary: true
vercel netlify ntl: {hazards: {publishes: [--prod, promote|rollback], deletes_data: ["env:unset"]}}
wrangler:
  subcommands: {d1 execute: {sql_dialect: sqlite, options: command=sql file=r}}
  hazards: {changes_infrastructure: ["... rollback"]}
firebase: {hazards: {deletes_data: ["*:remove|*:disable"]}}
railway: {subcommands: {run: {wraps: 0, options: "s,service= e,environment="}}, hazards: {changes_infrastructure: [down], prints_secret: [variables $ !--set]}}
modal: {hazards: {changes_infrastructure: [app|container stop], deletes_data: [dict|queue clear]}}
kamal dokku: {extends: (unknown), network: true}
