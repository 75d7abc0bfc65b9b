# Version control, forges and CI services. `shell/git.py` derives the file accesses of git.

git:
  network: [clone|fetch|pull|push|ls-remote|send-email|send-pack|submodule|lfs]
  hazards: {prints_secret: [credential fill, credential-* get]}
git-lfs: {}
hg:
  options: R,repository= m,message=
  hazards: {discards_work: [purge|strip|rollback, revert --all|-a|--no-backup|-C, update|up|checkout -C|--clean]}
  harmless: [purge -p|--print]
svn: {options: "m,message=", hazards: {discards_work: [revert, cleanup --remove-unversioned], deletes_data: ["delete|del|rm|remove *://*"]}}
jj: {options: "m,message=", hazards: {discards_work: [op|operation abandon, "abandon *all()*|*::*"]}}
p4: {hazards: {discards_work: [revert|clean], deletes_data: [obliterate -y]}}

gh glab:
  network: true
  options: >-
    R,repo= hostname= t,title= b,body= notes= m,message= description,desc= comment= subject= S,search= l,label=
    body-file,notes-file,input=r jq= template= json=
  subcommands:
    api: {options: "X,method= H,header= q,jq= f,raw-field="}  # -F stays undeclared, so that `key=@file` is a read
    search|label|status|browse: {operands: text}
    pr|mr|issue list|view|status|checks|diff: {operands: text}
    release create|edit: {options: "n,notes= F=r"}
    mr|issue create|update: {options: "d,description="}
  harmless: [alias|extension|ext delete|remove, search|help]
  hazards:
    deletes_data:
      - "* delete|remove|rm"
      - repo deploy-key|autolink delete
      - release delete-asset
      - project item-delete|field-delete
      - repo sync --force
      - api *git/refs/* -F|-f|--field|--raw-field=force=true
      - pr close --delete-branch|-d
      - api -X=DELETE
      - api graphql -F|-f|--field|--raw-field=*mutation*delete*
    publishes: [pr|mr merge|accept, repo edit --visibility, repo archive|rename|transfer, "api *pulls/*/merge -X=PUT", api -F|-f|--field|--raw-field=private=false|visibility=*]
    changes_infrastructure: [secret set, "api */unprotect", workflow disable, run|ci cancel]
    prints_secret: [auth token, auth status --show-token|-t, auth git-credential get, config get *token, variable export]
gh: {has_subcommand: true}
gitlab-runner: {hazards: {changes_infrastructure: [unregister|uninstall]}}
gitlab-ctl: {extends: (unknown), hazards: {changes_infrastructure: [cleanse|uninstall|stop|kill]}}
gitlab-rails: {extends: rails}
gitlab-rake gitlab-backup: {extends: rails, hazards: {deletes_data: ["restore|*:restore|gitlab:setup"]}}
circleci: {hazards: {changes_infrastructure: ["... delete|remove-secret|unlist"]}}
jenkins-cli: {options: s=, hazards: {changes_infrastructure: ["... delete-*|clear-queue"]}}
java: {hazards: {changes_infrastructure: ["*jenkins-cli* ... delete-*|clear-queue"]}}
