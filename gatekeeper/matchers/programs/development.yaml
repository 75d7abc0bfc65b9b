# Interpreters, build tools, formatters and package managers.

python:
  operands: interpreter
  options: c= m= W= X=
  code_options: [-c, -m]
  hazards:
    deletes_data:
      - "*manage.py flush|reset_db|reset_schema|drop_test_database !--help"
      - "*manage.py migrate ... zero !--plan|--fake|--help"
      - "*manage.py shell|shell_plus ... *.all().delete()*"
    publishes: ["*setup.py ... upload|register"]
node bun deno: {operands: interpreter, code_options: [-e], options: "e,eval,p,print= r,require="}
node: {hazards: {deletes_data: ["ace migration:fresh|migration:reset|migration:refresh|migration:rollback|db:wipe|db:truncate"]}}
nodejs tsx ts-node: {alias_of: node}
deno: {has_subcommand: true, subcommands: {fmt: {rewrites: true}}, hazards: {publishes: [publish]}}
perl ruby: {operands: interpreter, code_options: [-e], options: "e,E= i=? I= M= r="}
php:
  operands: interpreter
  code_options: [-r]
  options: r= d=
  hazards:
    deletes_data:
      - "*artisan migrate:fresh|migrate:reset|migrate:refresh|migrate:rollback|db:wipe|queue:flush|queue:clear !--pretend|--help"
      - "*artisan tinker ... *truncate(*|*Schema::drop*"
      - "*console doctrine:database:drop|doctrine:schema:drop|doctrine:fixtures:load|d:d:d !--help"
lua luajit Rscript osascript julia: {options: e=, operands: interpreter, code_options: [-e]}
pwsh powershell cmd: {operands: powershell}
fish csh tcsh tclsh: {options: "c,command=", operands: interpreter, code_options: [-c]}

gcc g++ cc c++ clang clang++ rustc go: {options: "o,output=w"}
go gofmt mvn gradle gradlew: {single_dash: true}
go:
  has_subcommand: true
  network: [install|get|mod]
  subcommands: {fmt|fix: {rewrites: true}}
make:
  has_subcommand: true
  options: C,directory= f,file=r j,jobs=? n,dry-run,just-print
  harmless: [-n]
make just task: {extends: (unknown), hazards: {publishes: [publish]}}
just dotnet swift playwright: {has_subcommand: true}
mvn gradle gradlew: {has_subcommand: true}
mvnw: {single_dash: true}
mvn mvnw:
  hazards:
    publishes: ["... deploy|deploy:*|release:perform"]
    deletes_data: ["... flyway:clean|liquibase:dropAll"]
gradle gradlew:
  harmless: [-m]
  hazards:
    publishes: ["... publish|*:publish|publishPlugins|publishTo*|publishAll*|uploadArchives !*ToMavenLocal"]
    deletes_data: ["... flywayClean|dropAll"]
sbt: {hazards: {publishes: ["... publish|publishSigned"]}}
dotnet: {hazards: {publishes: [nuget push|delete], deletes_data: [ef database drop, ef database update 0]}}
nuget: {hazards: {publishes: [push|delete]}}

pytest: {options: "output,junitxml,junit-xml,log-file=w k= m= p= W= o= n= basetemp=w h,help co,collect-only"}
runtests.py unittest tox nox mypy pylint flake8 pydoc rspec phpunit ctest tsc: {options: "output,outdir,outfile=w"}
jest vitest mocha playwright prettier eslint: {package_binary: true, options: "output,output-file,output-dir=w"}
coverage: {subcommands: {run: {wraps: 0, options: source= rcfile= include= omit=}}}
black isort ruff prettier eslint rustfmt autopep8 biome:
  options: >-
    output,output-file,output-dir,outfile,outdir,out-dir,log-file=w config,config-path,settings-path,ignore-path=
    cache-dir,cache-location=w stdin-filename,stdin-filepath=
black isort rustfmt: {rewrites: true}
ruff: {has_subcommand: true, subcommands: {format: {rewrites: true}, check: {rewrites: [--fix, --fix-only]}}}
eslint stylelint biome: {rewrites: [--fix, --fix-only, --write]}
prettier gofmt goimports gofumpt shfmt: {rewrites: [-w, --write]}
clang-format autopep8 yapf autoflake: {rewrites: [-i, --in-place]}
http.server: {operands: serve, network: true, options: "d,directory= b,bind="}

venv virtualenv: {operands: text, rewrites: true, options: "p,python= prompt="}
pip pipx uv poetry pdm conda:
  has_subcommand: true
  network: [install|download|wheel|index|add|sync|lock|update|publish|pip|create]
pip:
  options: t,target=w prefix=w root=w d,dest=w r,requirement=r i,index-url= log=w
  hazards: {changes_infrastructure: [uninstall --break-system-packages]}
uv:
  options: p,python= prompt= target=w directory=d project=
  subcommands:
    venv|init: {operands: text, rewrites: true}
    tool run: {wraps: 0, options: with= from=}
uv poetry pdm pipenv hatch pipx conda mamba micromamba:
  subcommands:
    run: {wraps: 0, options: "with= from= p,python= n,name= extra= group= package= project= directory,cwd=d env-file=r"}
uvx: {wraps: 0, options: "with= from= p,python= directory=d env-file=r"}
uv poetry pdm hatch flit maturin: {hazards: {publishes: [publish|upload]}}
conda mamba micromamba: {hazards: {deletes_data: [env remove, remove --all]}}
twine: {network: true, hazards: {publishes: [upload|register]}}

npm pnpm yarn bun:
  has_subcommand: true
  network: [install|i|ci|add|update|publish|view|audit]
  hazards:
    publishes: [publish|unpublish|deprecate, npm publish, dist-tag|owner add|rm|remove, access set|grant|revoke, token revoke|delete]
    deletes_data:
      - run|run-script *:drop|*:wipe|*:destroy|db:reset|db-reset|migrate:reset|migrate:fresh|destroy
      - "*:drop|*:wipe|*:destroy|db:reset|db-reset|migrate:reset|migrate:fresh"
    prints_secret: [token create, config get *_authToken]
npm pnpm yarn:
  options: prefix,C,cwd= workspace,filter= registry=
  subcommands: {exec|dlx|x: {wraps: 0, options: "p,package= c,call,split-string="}}
npm: {options: "w,workspace="}
bun: {subcommands: {x: {wraps: 0}}}
npx bunx pnpx: {wraps: 0, options: "p,package= c,call,split-string="}
dotenv dotenvx: {package_binary: true, wraps: 0, options: "e,f=r v= c=", subcommands: {run: {wraps: 0}}}
lerna changeset vsce ovsx jsr: {package_binary: true, hazards: {publishes: [publish|unpublish]}}
semantic-release release-it np: {package_binary: true, hazards: {publishes: ["... !--version"]}}
semantic-release release-it: {harmless: [-d]}
np: {harmless: [--preview]}
goreleaser: {hazards: {publishes: [release]}, harmless: [--snapshot]}

cargo gem bundle mix composer:
  has_subcommand: true
  network: [install|add|get|fetch|update|publish|push|deps.get|mod|require]
cargo:
  options: target-dir,root=w manifest-path=r p,package= color= config= Z=
  subcommands: {fmt|fix|new|init: {rewrites: true}, clippy: {rewrites: [--fix]}}
  harmless: [publish -n]
  hazards: {publishes: [publish|yank, release -x|--execute, owner --add|--remove|-a|-r]}
gem: {hazards: {publishes: [push|yank, owner -a|-r|--add|--remove]}}
bundle: {subcommands: {exec: {wraps: 0}}}
mix: {hazards: {publishes: [hex.publish|hex.retire], deletes_data: ["... ecto.drop|ecto.reset|ecto.rollback"]}}
rustup nvm pyenv rbenv asdf mise volta fnm pre-commit corepack: {}
mise asdf pyenv rbenv: {subcommands: {exec|x: {wraps: 0}}}
shx: {wraps: 0, package_binary: true}
del-cli: {operands: delete, package_binary: true}
cabal stack conan anaconda luarocks choco rebar3 shards: {hazards: {publishes: ["... upload|push|publish"], deletes_data: [remove -r|--remote]}}
cabal stack: {subcommands: {exec|v2-exec: {wraps: 0, options: package= cwd=d}}}
anaconda: {extends: (unknown)}
meson: {subcommands: {devenv: {wraps: 0, options: "C= w,workdir=d"}}}
# These remove only what can be installed or built again.
turbo jupyter ollama meson kustomize:
  extends: (unknown)
  harmless: [prune|rm, kernelspec|labextension remove, setup --wipe, edit remove]
pod: {hazards: {publishes: [trunk push|delete|deprecate]}}
dart flutter: {hazards: {publishes: [pub publish]}}
