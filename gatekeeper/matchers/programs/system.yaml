# Shells, builtins, wrappers and system administration.

sh bash dash zsh ksh ash mksh rbash: {operands: shell}
echo printf test [ true false dir tree stat du df pwd which type whereis basename dirname realpath readlink: {operands: text}
sleep seq expr tr date whoami id uname hostname pgrep pidof ps wait mktemp yes man tldr apropos whatis help: {operands: text}
say cowsay figlet logger notify-send: {operands: text, options: "f,file,input-file=r"}
set shift let hash umask ulimit cd pushd popd exit return break continue export local declare typeset: {operands: text}
readonly unset read mapfile readarray getopts eval trap alias shopt: {operands: text}

nohup builtin busybox toybox setsid unbuffer chronic caffeinate command noglob nocorrect arch fakeroot: {wraps: 0}
proxychains proxychains4 torsocks eatmydata unshare systemd-run firejail wsl: {wraps: 0}
pkexec run0: {wraps: 0, options: "u,user="}
gosu su-exec chroot: {wraps: 1}
nsenter: {wraps: 0, options: "t,target="}
nix-shell: {wraps: 8, options: "run,command,split-string="}
at batch: {options: f=r}
env:
  wraps: 0
  options: u,unset= C,chdir=d S,split-string= i,ignore-environment
  hazards: {prints_secret: ["$ !-i|--version", "*=* $ !-i"]}
sudo doas: {wraps: 0, options: "u,user= g,group= D,chdir=d p,prompt= h,host= C= R= T= U= s,shell i,login e,edit"}
timeout gtimeout: {wraps: 1, options: "s,signal= k,kill-after="}
nice ionice: {wraps: 0, options: "n,adjustment= c,class="}
stdbuf: {wraps: 0, options: "i,input= o,output= e,error="}
time strace ltrace: {wraps: 0, options: "o,output=w f,format=? e="}
exec: {wraps: 0, options: a=}
taskset chrt: {wraps: 1}
flock: {wraps: 1, options: "w,timeout= E="}
xvfb-run: {wraps: 0, options: "s,server-args= n,server-num="}
watch: {wraps: 0, options: "n,interval= x,exec"}
xargs parallel:
  wraps: 0
  options: I= i,replace=? n,max-args= P,max-procs= j= L= d,delimiter= a,arg-file=r E= s,max-chars=
hyperfine:
  operands: script
  options: p,prepare=sh s,setup=sh c,cleanup=sh conclude=sh reference=sh input=r output=w w,warmup= r,runs= m,min-runs= M,max-runs= n,command-name= S,shell= export-json,export-csv,export-markdown=w
concurrently: {operands: script, package_binary: true, options: "n,names= c,prefix-colors= p,prefix= s,success= m,max-processes="}
nodemon: {package_binary: true, options: "w,watch= e,ext= i,ignore= d,delay= s,signal="}
entr: {wraps: 0, options: "s,split-string="}
nix: {subcommands: {develop|shell: {wraps: 0, options: "f,file=r"}}}
sshpass: {wraps: 0, options: p= f=r d= P=}
cross-env: {wraps: 0}
su runuser script login newgrp emacs gdb lldb pdb ipdb ipython irb pry ghci jshell iex erl R nix:
  extends: (unknown)
su runuser script login newgrp vi vim nvim ed ex emacs gdb lldb pdb ipdb sftp ftp lftp telnet mosh: {interactive: ["... !--batch"]}
ipython irb pry ghci jshell iex erl R julia screen tmux redis-cli valkey-cli: {interactive: [$]}
rails manage.py django-admin: {interactive: ["console|c|dbconsole|shell|shell_plus|dbshell !-c"]}
poetry pipenv hatch nix: {interactive: [shell|develop $]}
direnv: {subcommands: {exec: {wraps: 1}}}

set: {hazards: {prints_secret: ["$ !-a|-b|-e|-f|-m|-n|-o|-u|-v|-x|-C|-E|-T"]}}
export declare typeset: {hazards: {prints_secret: ["$ !-f|-F"]}}
declare typeset: {hazards: {prints_secret: ["... *_key|*token|*secret|*password -p"]}}
ps: {hazards: {prints_secret: ["*eww|auxe|axe|e"]}}
printenv:
  operands: text
  hazards: {prints_secret: [$, "... *key*|*token*|*secret*|*passw*|*credential*|database_url"]}

kill: {operands: text, options: "s,signal= n=", hazards: {kills_processes: ["$ -1 -9", "$ -1 -K", "$ -1 -T", "$ -1 -s", "1 $ !-0"]}}
pkill killall killall5 skill:
  operands: text
  options: P,parent= F,pidfile= u,user= signal= l,list V,version
  hazards: {kills_processes: ["..."]}
  harmless: [--parent, --pidfile, $ --list, $ --version, "-0"]
fuser: {operands: text, hazards: {kills_processes: [-k|--kill]}}
kill-port fkill: {operands: text, hazards: {kills_processes: ["..."]}}
taskkill: {operands: text, hazards: {kills_processes: ["... /im|/fi"]}}
tmux screen: {operands: tmux, options: "t= s= n= c= L= S= F= x= y= p="}
tmux: {interactive: ["new|new-session|attach|attach-session|a !-d"], hazards: {kills_processes: [kill-server]}}
pm2: {hazards: {kills_processes: [kill, stop|delete|del all]}}
supervisorctl: {options: "c,configuration=r", hazards: {kills_processes: [shutdown, stop all]}}

systemctl:
  has_subcommand: true
  options: H,host= M,machine= t,type= p,property= s,signal=
  hazards:
    changes_infrastructure: [stop|restart|disable|mask|kill|isolate|poweroff|reboot|halt|kexec|rescue|emergency|suspend|hibernate]
service rc-service: {hazards: {changes_infrastructure: ["* stop|restart"]}}
launchctl: {hazards: {changes_infrastructure: [unload|bootout|remove|disable|reboot]}}
shutdown reboot halt poweroff: {operands: text, hazards: {changes_infrastructure: ["... !-c"]}}
init telinit: {hazards: {changes_infrastructure: [0|1|6]}}
crontab: {operands: crontab}
userdel deluser groupdel delgroup: {operands: text, hazards: {changes_infrastructure: ["*"]}}
passwd chpasswd usermod gpasswd visudo chsh setenforce swapoff rmmod insmod grub-install update-grub efibootmgr ifdown:
  operands: text
  harmless: [-S|--status|-c|--check|-V|--version]
  hazards: {changes_infrastructure: [...]}
modprobe: {hazards: {changes_infrastructure: [-r|--remove]}}
sysctl: {hazards: {changes_infrastructure: ["*=*"]}}
mount: {hazards: {changes_infrastructure: ["... /|/etc|/usr|/bin|/boot|/var|/home $"]}}
ifconfig route: {hazards: {changes_infrastructure: ["... down|del|delete|flush"]}}
firewall-cmd: {hazards: {changes_infrastructure: [--panic-on|--remove-service|--remove-port]}}
csrutil spctl: {hazards: {changes_infrastructure: [disable, --master-disable]}}
journalctl: {hazards: {deletes_data: [--vacuum-time|--vacuum-size|--vacuum-files]}}
history: {operands: text, hazards: {deletes_data: [-c]}}
reg: {hazards: {deletes_data: [delete]}}
iptables ip6tables: {hazards: {changes_infrastructure: [-F|--flush|-X|--delete-chain|-D|--delete|-P|--policy]}}
nft: {hazards: {changes_infrastructure: [flush|delete|destroy]}}
ufw: {hazards: {changes_infrastructure: [disable|reset|delete]}}
ip: {hazards: {changes_infrastructure: ["* del|delete|flush", link set ... down]}}
nginx: {options: s= c=r p=, hazards: {changes_infrastructure: [-s=stop|quit]}}
apachectl apache2ctl httpd caddy: {options: k=, hazards: {changes_infrastructure: [stop|graceful-stop, -k=stop|graceful-stop]}}
haproxy: {single_dash: true, hazards: {changes_infrastructure: [--sf|--st]}}
apt apt-get apk dnf yum brew zypper snap:
  has_subcommand: true
  network: [install|update|upgrade|add]
  dry_run: [-s|--simulate]
  hazards: {changes_infrastructure: [remove|purge|autoremove|erase|del|uninstall]}
brew: {hazards: {changes_infrastructure: [services stop]}}
zypper snap: {has_subcommand: false}
dpkg: {hazards: {changes_infrastructure: [-r|--remove|-P|--purge]}}
rpm: {hazards: {changes_infrastructure: [-e|--erase]}}
pacman: {hazards: {changes_infrastructure: [-R|--remove]}}

mkfs mkfs.* mke2fs mkswap newfs newfs_* blkdiscard pvcreate lvremove vgremove pvremove lvreduce vgreduce:
  hazards: {deletes_data: ["*"]}
mkfs mkfs.* mke2fs mkswap: {harmless: ["/tmp/*.img $ !*..*|/dev/*"]}
xfs_repair: {hazards: {deletes_data: [-L]}}
lvchange vgchange: {options: "a,activate=", hazards: {changes_infrastructure: [-a=n]}}
ipmitool: {extends: (unknown), hazards: {changes_infrastructure: ["... power off|cycle|reset"]}}
wipefs: {dry_run: [-n|--no-act], hazards: {deletes_data: [-a|--all|-o|--offset]}}
fdisk sfdisk gdisk cfdisk: {hazards: {deletes_data: ["*"]}, harmless: [-l|--list|-d|--dump]}
sgdisk: {hazards: {deletes_data: [-Z|-z|-o|-d|--zap-all|--zap|--clear|--delete]}}
parted: {hazards: {deletes_data: ["... rm|mklabel|mktable|mkpart|resizepart"]}}
diskutil: {hazards: {deletes_data: ["... erase*|zerodisk|randomdisk|secureerase|reformat|partitiondisk|delete*"]}}
mdadm: {hazards: {deletes_data: [--zero-superblock|--stop|-S|--remove|--fail|--create|-C|--grow]}}
cryptsetup: {hazards: {deletes_data: [luksFormat|erase|luksErase|luksKillSlot|luksRemoveKey]}}
dmsetup: {hazards: {deletes_data: [remove|remove_all|wipe_table|clear]}}
zfs zpool: {dry_run: [-n], hazards: {deletes_data: [destroy|rollback|labelclear|remove]}}
btrfs: {hazards: {deletes_data: [subvolume|sub|device delete|del|remove, check --repair, "filesystem|fi resize"]}}
hdparm: {hazards: {deletes_data: [--security-erase|--security-erase-enhanced|--trim-sector-ranges]}}
nvme: {hazards: {deletes_data: [format|sanitize|delete-ns]}}
badblocks: {hazards: {deletes_data: [-w]}}
lvresize pvmove: {hazards: {deletes_data: ["*"]}}
lvconvert: {hazards: {deletes_data: [--merge]}}
losetup nbd-client: {hazards: {changes_infrastructure: [-d|-D|--detach|--detach-all]}}
umount: {hazards: {changes_infrastructure: [-f|--force|-a|--all]}}
tmutil: {hazards: {deletes_data: [delete*|disable]}}
vssadmin: {hazards: {deletes_data: [delete]}}

gatekeeper: {has_subcommand: true, options: "store= policy=r by= note= accept= force o,output=w csv=w h,help"}
gatekeeper.cli gatekeeper.__main__: {alias_of: gatekeeper}
