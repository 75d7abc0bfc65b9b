# Backup tools, object stores, queues, secret stores and network clients.

hdfs hadoop dscl: {single_dash: true, hazards: {deletes_data: [--rm|--rmr|--expunge|--format|--delete]}}
cbt: {hazards: {deletes_data: [delete*]}}
certbot: {extends: (service)}
restic rustic:
  options: r,repo= p,password-file=r tag= host=
  harmless: [-n]
  hazards: {deletes_data: [forget|prune, key remove, unlock --remove-all, rewrite --forget, cache --cleanup]}
borg borgmatic: {harmless: [-n], hazards: {deletes_data: [delete|prune|compact|recreate|rdelete|repo-delete|break-lock]}}
kopia velero duplicity pgbackrest wal-g barman tarsnap:
  extends: (unknown)
  hazards: {deletes_data: ["... remove-*|expire|stanza-delete|uninstall", --nuke]}
pgbackrest: {hazards: {deletes_data: [restore --delta|--force]}}
tarsnap: {hazards: {deletes_data: [-d]}}
dvc mlflow: {extends: (unknown), hazards: {deletes_data: [gc]}}
rclone:
  network: true
  operands: cloud
  options: n,dry-run exclude= include= config=r
  dry_run: [-n]
  hazards:
    deletes_data: [delete|deletefile|purge|rmdir|rmdirs|cleanup|dedupe|sync|move|moveto, config delete]
    prints_secret: [config show|dump]
mc mcli s3cmd s5cmd b2:
  extends: (unknown)
  network: true
  hazards: {deletes_data: [rb|del, mirror|sync --remove|--delete|--delete-removed]}

kafka-*:
  options: bootstrap-server= topic= group=
  hazards: {deletes_data: [--delete|--delete-offsets|--delete-config|--remove, --reset-offsets --execute, --offset-json-file, format, "--add-config=*retention.*=?|*retention.*=????"]}
rpk nats pulsar-admin rabbitmqadmin: {extends: (unknown), hazards: {deletes_data: ["... del|rmm|trim-prefix|clear-backlog"]}}
nats: {harmless: [pub|publish]}
rabbitmqctl:
  options: n,node= p,vhost=
  hazards: {deletes_data: [reset|force_reset|delete_*|purge_*|forget_cluster_node|clear_*], changes_infrastructure: [stop|stop_app|shutdown]}
rq: {hazards: {deletes_data: [empty]}}
celery: {options: "A,app= b,broker=", hazards: {deletes_data: [purge, amqp queue.purge|queue.delete]}}
curator curator_cli: {hazards: {deletes_data: ["... delete*"]}}

vault bao:
  network: true
  single_dash: true
  harmless: [read sys/health|sys/mounts|sys/seal-status|sys/leader $]
  hazards:
    deletes_data: [delete, kv delete|destroy, kv metadata delete, policy delete, secrets|auth|audit disable, token|lease revoke]
    changes_infrastructure: [operator seal|step-down|rekey|rotate, operator raft remove-peer, kv rollback]
    prints_secret: [read|unwrap, kv get, print token, token create]
op bw lpass doppler infisical chamber:
  extends: (unknown)
  network: true
op: {subcommands: {run: {wraps: 0, options: env-file=r}}, hazards: {prints_secret: [read, item get --reveal|--otp|--fields, document get]}}
bw lpass: {hazards: {prints_secret: [get|show|export, list items]}}
doppler infisical:
  subcommands: {run: {wraps: 0, options: "p,project= c,config= env= command,split-string="}}
  hazards: {prints_secret: [secrets $ !--only-names, secrets get|download, export, configure get token]}
chamber: {hazards: {prints_secret: [read|export|env]}}
pass gopass: {extends: (unknown), hazards: {prints_secret: [show|cat|grep, "*/* $"]}}
sops: {hazards: {prints_secret: [decrypt, -d|--decrypt]}}
ansible-vault: {hazards: {prints_secret: [view|decrypt]}}
security:
  operands: text
  hazards: {prints_secret: [find-*-password -w|-g, dump-keychain|export], deletes_data: [delete-*]}
secret-tool keyring: {operands: text, hazards: {prints_secret: [lookup|search|get], deletes_data: [clear|del]}}
gpg gpg2:
  options: o,output=w
  hazards: {prints_secret: [--export-secret-keys|--export-secret-key|--export-secret-subkeys], deletes_data: [--delete-keys|--delete-key|--delete-secret-keys|--delete-secret-key|--delete-secret-and-public-key]}
openssl: {has_subcommand: true, network: [s_client], options: "-out,out,-keyout,keyout=w -in,in,-key,key=r"}

curl:
  operands: download
  network: true
  options: >-
    o,output=w O,remote-name output-dir= D,dump-header=w c,cookie-jar=w trace,trace-ascii,stderr=w T,upload-file=r
    K,config=r key,netrc-file=r b,cookie=r d,data,data-binary,data-urlencode,json= data-raw= F,form= H,header=
    X,request= u,user= A,user-agent= m,max-time= w,write-out= x,proxy= url= s,silent L,location
  hazards:
    deletes_data:
      - -X=DELETE|PURGE
      - -H=*x-http-method-override:*delete
      - -d|--data-raw=*mutation*delete*|*"purge_everything"*|*<delete>*
      - "... */_delete_by_query*|*/_close|*/_close[?]*|*/delete_series*|*/doDelete|*/documents/delete*|*/purge_cache"
      - "... */delete|*/delete[?/]*|*/destroy|*/purge|*/purge_all|*/clear|*/_flush_all -X=POST|PUT"
      - "... */_cluster/settings -X=PUT"
      - "... */revoke|*/admin/reset|*/db/reset|*/clean_tombstones|*/wipe|*/truncate|*/terminate|*/doWipeOutWorkspace|*/flushall -X=POST|PUT"
      - "... *[?&]action=delete*|*[?&]_method=delete*|*[?&]query=drop*|*[?&]query=truncate*|*[?&]q=drop[+%]*"
      - -d|--data-raw=drop?*|truncate?*|*["';=]drop?table*|*["';=]drop?database*|*;?drop?*|*["';=]truncate?table*
      # After any text but a word and a space, which is prose.
      - -d|--data-raw=?drop?table*|?drop?database*|?truncate?table*|*[!a-z]?drop?table*|*[!a-z]?drop?database*|*[!a-z]?truncate?table*
      - -d|--data-raw=*"action":*"delete"*|*action=delete*|*_method=delete*|*"remove_index"*
grpcurl: {network: true, hazards: {deletes_data: ["... *[/.]Delete*|*[/.]Purge*|*[/.]Drop*|*[/.]Destroy*"]}}
wget:
  operands: download
  network: true
  options: >-
    O,output-document=w o,output-file=w a,append-output=w P,directory-prefix= i,input-file=r post-file,body-file=r
    header= q,quiet spider method=
  hazards: {deletes_data: [--method=DELETE]}
http https xh xhs curlie: {network: true, options: "a,auth= o,output=w", hazards: {deletes_data: [DELETE, "... */_delete_by_query*"]}}
ssh sftp: {network: true, options: "i= p= o= F=r l= L= R= J= D= E=w b= c= S= W="}
ssh-add: {operands: text, hazards: {deletes_data: [-D]}}
nc ncat netcat: {hazards: {changes_infrastructure: [-e|--exec|--sh-exec], deletes_data: [<*flush_all*|*flushall*]}}
ssh-keygen: {hazards: {deletes_data: [-R]}}
ssh: {wraps: 1, remote: true, interactive: ["* !-N|-G|-T"]}
wget2 aria2c nc ncat netcat socat telnet ftp tftp lftp mosh ping ping6 dig nslookup host whois traceroute nmap: {network: true}
socat: {hazards: {changes_infrastructure: ["<disable?server*|disable?frontend*|shutdown?*"]}}
lynx w3m links mail sendmail ngrok ssh-copy-id: {network: true}
nsupdate: {network: true, hazards: {changes_infrastructure: [<*delete*]}}
