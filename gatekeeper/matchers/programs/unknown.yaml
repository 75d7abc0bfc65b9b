# docs/commands.md defines the schema of these files. A program may have several entries, which are merged.
# A key starts in the first column and holds no colon: the catalog splits the files there.

(unknown):
  options: output,output-file,output-dir,outfile,outdir,out-dir,junitxml,junit-xml,log-file=w
  hazards:
    deletes_data:
      - "... delete|destroy|drop|purge|wipe|truncate|erase|nuke|terminate|obliterate|flushall|flushdb|rm|remove|prune"
      - "... delete-*|destroy-*|purge-*|terminate-*|delete_*|deleteall !delete?*.*|destroy-*.*|purge-*.*|terminate-*.*"
      - "... drop-all|drop_all|dropdb|drop-db|drop-database|del|rmr"
      - "... *:delete|*:destroy|*:drop|*:purge|*:wipe|*:truncate|db:reset|db-reset|reset-db|reset_db|migrate:fresh|migrate:reset"
      - "... db|database|migrate reset"
      - "... remove-all|delete-all|clear-all|flush-all|deregister|decommission|teardown|unpublish|expunge|factory-reset"
      - --delete-all|--purge|--destroy|--wipe|--drop-all|--drop-database
      - -X|--request|--method=DELETE

# The client of a hosted service, for which these verbs are destructive too.
(service):
  extends: (unknown)
  network: true
  hazards:
    deletes_data: ["... clear|reset|flush|clean|archive|cancel|revoke|unset|uninstall|disable|deactivate|*:remove|*:clear"]

# These delete, whatever their arguments.
ldapdelete k3s-uninstall.sh k3s-killall.sh rke2-uninstall.sh: {hazards: {deletes_data: ["... !--version"]}}
