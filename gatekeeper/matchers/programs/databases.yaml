# Database clients, ORMs and migration tools.

psql pgcli:
  operands: text
  sql_dialect: postgres
  options: >-
    c,command=sql f,file=r o,output=w L,log-file=w d,dbname= h,host= p,port= U,username= v,set,variable= P,pset=
    F,field-separator=
psql: {hazards: {changes_infrastructure: ["-c=*pg_terminate_backend*pg_stat_activity*|*pg_drop_replication_slot*"]}}
mysql mariadb mycli mysqlsh:
  operands: text
  sql_dialect: mysql
  options: e,execute=sql init-command=sql h,host= P,port= u,user= p,password=? D,database= S,socket=
sqlite3 sqlite litecli: {operands: database, sql_dialect: sqlite}
duckdb: {operands: database, sql_dialect: duckdb, options: "c,s=sql"}
sqlite3 sqlite duckdb: {single_dash: true, options: cmd=sql init=r separator= nullvalue= newline= vfs=}
mysqlsh: {options: "f,file=r"}
sqlcmd: {sql_dialect: tsql, options: "Q,query=sql q=sql i=r o=w S= U= P= d="}
snowsql: {sql_dialect: snowflake, options: "q,query=sql f,filename=r"}
snow: {extends: (unknown), subcommands: {sql: {sql_dialect: snowflake, options: "q,query=sql f,filename=r"}}}
clickhouse clickhouse-client: {sql_dialect: mysql, options: "q,query=sql h,host= d,database="}
cqlsh cockroach trino presto beeline spark-sql hive ksql: {sql_dialect: postgres, options: "e,execute=sql f,file=r"}
impala-shell: {sql_dialect: postgres, options: "q,query=sql f,query_file=r"}
usql ysqlsh vsql: {sql_dialect: postgres, options: "c,command=sql f,file=r"}
sqlplus: {sql_dialect: postgres}
turso: {extends: (unknown), subcommands: {db shell: {operands: sql, sql_dialect: sqlite}}}
dropdb dropuser pg_dropcluster pg_resetwal: {operands: text, hazards: {deletes_data: ["... !-V|--version"]}}
pg_ctl pg_ctlcluster: {hazards: {changes_infrastructure: ["... stop|kill"]}}
neo4j-admin: {hazards: {deletes_data: [--overwrite-destination|--force]}}
pg_restore: {options: "d,dbname= f,file=w h,host= p,port= U,username=", hazards: {deletes_data: [-c|--clean]}}
pg_dump pg_dumpall: {options: "f,file=w d,dbname= t,table= h,host= p,port= U,username="}
mysqladmin mariadb-admin:
  options: h,host= P,port= u,user= p,password=?
  hazards: {deletes_data: ["... drop"], changes_infrastructure: ["... shutdown"]}

redis-cli valkey-cli keydb-cli:
  operands: text
  options: h= p= a,pass= n= u= s= user= pattern= r= i=
  hazards:
    deletes_data:
      - flushall|flushdb|swapdb
      - "... flushall|flushdb --cluster"
      - xtrim * maxlen 0
      - del|unlink ?*[*]*|[*]*
      - eval *flushall*|*flushdb*|*keys*del*|*del*keys*
      - script|function flush
      - cluster reset|flushslots
      - <*flushall*|*flushdb*
    changes_infrastructure: [shutdown|replicaof|slaveof, debug segfault|sleep|reload|crash*, acl deluser, client kill|pause, config set|rewrite|resetstat, failover, cluster forget|failover]
mongo mongosh:
  interactive: ["!--eval|-f"]
  options: eval= f,file=r host= port= u,username= p,password=
  hazards:
    deletes_data:
      - --eval=*dropDatabase*|*.drop(*|*.drop?(*|*.dropIndex*|*dropAll*|*dropUser*|*dropRole*|*Command(*drop*
      - --eval=*deleteMany({})*|*deleteMany({?})*|*deleteMany(?{}?)*|*deleteMany()*|*.remove({})*|*.remove()*|*updateMany({},*|*deleteMany:*filter:{}*
      - <*dropDatabase*|*.drop(*|*.drop?(*|*.dropIndex*|*dropAll*|*dropUser*|*dropRole*|*Command(*drop*
      - <*deleteMany({})*|*deleteMany({?})*|*deleteMany(?{}?)*|*deleteMany()*|*.remove({})*|*.remove()*|*updateMany({},*|*deleteMany:*filter:{}*
    changes_infrastructure: [--eval=*shutdownServer*|*rs.remove*|*rs.stepDown*]
memcflush: {hazards: {deletes_data: [...]}}
mongorestore mongoimport: {hazards: {deletes_data: [--drop]}, harmless: [--dryRun]}
cypher-shell: {operands: text, hazards: {deletes_data: ["... *detach?delete*|*drop?database*", <*detach?delete*|*drop?database*]}}
etcdctl: {hazards: {deletes_data: [del, snapshot restore, "member|user|role remove|delete"]}}
influx nodetool neonctl neon pscale atlas: {extends: (unknown), hazards: {deletes_data: [schema clean, branches reset, decommission|clearsnapshot|removenode|assassinate, schema apply --auto-approve]}}
influx: {single_dash: true, options: execute=, hazards: {deletes_data: [--execute=drop*|delete*]}}

prisma:
  package_binary: true
  options: schema= name= url= file=r
  subcommands: {db execute: {sql_dialect: postgres}}
  hazards: {deletes_data: [migrate reset, db push --force-reset|--accept-data-loss, db drop]}
supabase:
  extends: (unknown)
  package_binary: true
  hazards:
    deletes_data: [db reset, migration down|repair, stop --no-backup, secrets unset]
    changes_infrastructure: [db|config push]
drizzle-kit: {package_binary: true, hazards: {deletes_data: [drop, push|push:* --force]}}
knex sequelize sequelize-cli typeorm mikro-orm:
  package_binary: true
  hazards:
    deletes_data:
      - db:drop|schema:drop|schema:fresh|migration:fresh|migration:revert|migration:down
      - migrate:rollback|migrate:down|db:migrate:undo*|db:seed:undo*
typeorm: {subcommands: {query: {operands: sql, sql_dialect: postgres}}}
rails rake:
  harmless: [-T|--tasks|-D|--describe]
  hazards:
    deletes_data:
      - >-
        ... db:drop*|db:reset*|db:purge*|db:truncate_all|db:schema:load*|db:structure:load|db:migrate:reset|db:migrate:down|db:migrate:redo|db:rollback*|db:seed:replant
        !RAILS_ENV=test
      - "... DISABLE_DATABASE_ENVIRONMENT_CHECK=*"
      - runner|r *.delete_all*|*.destroy_all*|*drop_table*
    prints_secret: ["credentials:show"]
rake:
  has_subcommand: true
  hazards: {publishes: [release], deletes_data: ["** db:drop*|db:reset*|db:purge*|db:truncate_all !RAILS_ENV=test"]}
manage.py django-admin django:
  hazards: {deletes_data: [flush|reset_db|reset_schema, migrate ... zero !--plan|--fake, "shell|shell_plus -c|--command=*.all().delete()*"]}
artisan sail:
  harmless: [--pretend]
  hazards: {deletes_data: ["... migrate:fresh|migrate:reset|migrate:refresh|migrate:rollback|db:wipe", "tinker --execute=*truncate(*|*Schema::drop*"]}
alembic aerich piccolo: {options: "c,config=r m,message= n,name= x=", harmless: [--sql], hazards: {deletes_data: [downgrade, migrations backwards]}}
hasura: {extends: (unknown), hazards: {deletes_data: [migrate apply --down, metadata clear]}}
flask: {options: "A,app= m,message=", hazards: {deletes_data: [db downgrade|drop|reset]}}
flyway liquibase: {single_dash: true, hazards: {deletes_data: ["** clean|undo|dropAll|drop-all|rollback|rollback-count|rollbackCount"]}}
dbmate goose migrate diesel sqlx sea-orm-cli:
  single_dash: true
  hazards: {deletes_data: ["... drop|reset|down|down-to|rollback|revert|redo|fresh"]}
dbt: {hazards: {deletes_data: [run|build|seed --full-refresh]}}
wp drush: {extends: (unknown), hazards: {deletes_data: [db clean, site empty, "sql-drop"]}}
