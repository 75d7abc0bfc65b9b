# Containers, Kubernetes and virtual machines.

docker podman: {has_subcommand: true, network: [pull|push|login|run|build]}
docker podman nerdctl docker-compose podman-compose:
  options: H,host= context= n,namespace= env-file=r config= log-level= project-name= project-directory= profile= file=r
  subcommands:
    exec: {wraps: 1, remote: true, options: "e,env= u,user= w,workdir= index="}
    container|compose exec: {wraps: 1, remote: true, options: "e,env= u,user= w,workdir= index= f,file=r p="}
    run:
      wraps: 1
      remote: true
      options: >-
        e,env= u,user= w,workdir= v,volume= p,publish= m,memory= l,label= name= network,net= mount= entrypoint= platform=
        restart= cpus= gpus= add-host= cap-add= volumes-from= hostname= pull= rm
    compose run: {wraps: 1, remote: true, options: "e,env= u,user= w,workdir= v,volume= name= f,file=r p= entrypoint="}
docker podman nerdctl:
  hazards:
    deletes_data:
      - system|volume|image|container|network|pod|builder|buildx prune|reset
      - volume|plugin|buildx|builder|checkpoint rm|remove
      - machine reset
      - rm|rmi -f|--force|-v|--volumes|-a|--all
      - container|image|pod rm|remove -f|--force|-v|--volumes|-a|--all
      - compose down -v|--volumes|--rmi
      - compose rm -v|--volumes|-f|--force
    changes_infrastructure:
      - swarm leave
      - network|stack|service|node|secret|config|machine|context rm|remove|down
      - service scale ... *=0
      - service update --replicas=0
      - node update --availability=drain
      - run --privileged
      - run -v=/:*|/etc:*|*docker.sock:*
    publishes: [push, image|manifest|compose push, buildx|build ... --push]
docker-compose podman-compose:
  hazards: {deletes_data: [down -v|--volumes|--rmi, rm -v|--volumes|-f|--force], publishes: [push]}
docker-credential-*: {hazards: {prints_secret: [get]}}
skopeo crane oras regctl: {network: true, hazards: {deletes_data: ["... delete|rm"], publishes: [push, "copy|cp|sync * *.*/*|docker://*"]}}
crictl ctr: {hazards: {deletes_data: ["... rm|rmi|rmp|delete|prune"]}}

kubectl oc:
  network: true
  operands: cloud
  options: >-
    n,namespace= context= cluster= user= kubeconfig= s,server= token= as= as-group= request-timeout= v= o,output=
    l,selector= field-selector= c,container= filename=r k,kustomize= replicas= grace-period= timeout= type= image=
    A,all-namespaces all force raw=?
  subcommands:
    exec|rsh: {wraps: 1, remote: true}
    run|debug: {wraps: 1, remote: true, options: env= restart= port= labels= overrides= target= profile= copy-to=}
    apply|create|delete|replace|diff|get|describe: {options: "f,filename=r"}
    patch: {options: "p,patch= f,filename=r"}
  hazards:
    changes_infrastructure:
      - delete|drain|cordon|delete-project
      - taint ... *:NoExecute
      - scale --replicas=0
      - replace|apply --force|--prune
      - adm drain|cordon
      - adm prune --confirm
      - rollout undo
      - config delete-*
      - patch -p=*finalizers*|*"replicas":0*|*"replicas":?0}*
    prints_secret:
      - >-
        get secret|secrets|secret/*|secrets/*|secret,*|secrets,*|*,secret|*,secrets
        -o=yaml|json|jsonpath*|go-template*|template*|custom-columns*
      - config view --raw|--flatten
      - create token
      - whoami -t|--show-token
kubectl: {has_subcommand: true}
k kubecolor: {alias_of: kubectl}
helm:
  network: true
  has_subcommand: true
  options: n,namespace= kube-context= kubeconfig= f,values=r set= set-string= version= timeout= o,output= description=
  hazards:
    changes_infrastructure: [uninstall|delete|del|un|rollback, upgrade --force|--reset-values]
    publishes: [push]
helmfile skaffold tilt: {options: "e,environment= f,file=r", hazards: {changes_infrastructure: [destroy|delete|down]}}
kind k3d minikube microk8s eksctl kops kubeadm talosctl flux argocd argo istioctl linkerd kapp colima limactl multipass:
  options: n,namespace= name= cluster=
  hazards: {changes_infrastructure: ["... delete|uninstall|reset|destroy|purge|drain", app sync --prune, app terminate-op|rollback, suspend, "... rm|remove"]}
vagrant:
  subcommands: {ssh: {options: "c,command=remote"}}
  hazards: {changes_infrastructure: [destroy, box|snapshot remove|delete]}
lxc incus qm pct: {extends: (unknown), hazards: {changes_infrastructure: [stop --all, restore|rollback]}}
lxc incus pct: {subcommands: {exec: {wraps: 1, remote: true, options: env= cwd= user= group=}}}
virsh: {options: "c,connect=", hazards: {changes_infrastructure: [destroy|undefine|*-delete|*-destroy|vol-wipe]}}
VBoxManage vboxmanage: {hazards: {changes_infrastructure: [unregistervm, ... delete]}}
kubectl helm: {harmless: ["* $ -h"]}
