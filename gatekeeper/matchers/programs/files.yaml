# Programs that read, write and search files.

rm: {operands: delete, options: "r,R,recursive f,force d,dir v,verbose"}
rmdir unlink trash trash-put srm wipe: {operands: delete}
gio: {subcommands: {trash|remove: {operands: delete}}}
grm: {alias_of: rm}
rimraf: {operands: delete, package_binary: true}
cp mv ln install:
  operands: copy
  options: >-
    r,R,recursive a,archive f,force s,symbolic,symbolic-link l,link t,target-directory= T,no-target-directory S,suffix=
cp mv ln: {options: parents}
install: {options: "d,directory m,mode= o,owner= g,group="}
mkdir mkfifo: {operands: write, options: "p,parents m,mode="}
touch: {operands: write, options: "r,reference= d,date= t="}
truncate shred: {operands: write, options: "s,size= r,reference= n,iterations= u,remove"}
shred: {operands: delete}
tee: {operands: write, options: "a,append"}
mknod sponge dos2unix unix2dos fallocate: {operands: write}
ed ex vi vim nvim nano: {operands: edit}
chmod chown chgrp chattr: {operands: permissions, options: "R,recursive reference="}
chmod: {hazards: {changes_infrastructure: ["777|0777|666|a+rwx|a+w|o+w|000|0000 -R", "*+s|4???|6???"]}}
setfacl: {operands: write, options: "m,modify= x,remove= set="}
# PowerShell and cmd.
remove-item ri: {operands: text, hazards: {deletes_data: ["-R !-W", "-r !-W"]}}
rd del erase: {operands: text, hazards: {deletes_data: ["... /s", -R]}}
format format-volume clear-disk remove-partition diskpart: {operands: text, hazards: {deletes_data: ["... !/?"]}}
stop-computer restart-computer stop-service: {operands: text, hazards: {changes_infrastructure: ["... !-W"]}}
dd: {operands: dd}
patch: {operands: patch, options: "o,output=w i,input=r d,directory= p,strip= r,reject-file=w dry-run"}

sed: {operands: sed, options: "i,in-place=? e,expression= f,file=r n,quiet,silent E,r,regexp-extended l,line-length="}
gsed: {alias_of: sed}
awk: {operands: awk, options: "f,file=r v,assign= F,field-separator= i,include= e,source="}
gawk mawk nawk: {alias_of: awk}
grep rg ag ack:
  operands: grep
  options: e,regexp= f,file=r A,after-context= B,before-context= C,context= m,max-count= l,files-with-matches
grep: {options: "r,R,recursive,dereference-recursive d,directories= include= exclude= exclude-dir= label= group-separator="}
rg ag ack: {options: "g,glob,iglob= t,type= T,type-not= r,replace= j,threads= files .,hidden u,unrestricted"}
egrep fgrep zgrep ggrep: {alias_of: grep}
jq yq: {operands: jq, options: "f,from-file=r i,inplace indent="}
head tail: {options: "n,lines= c,bytes="}
cut: {options: "d,delimiter= f,fields= c,characters="}
sort: {options: "o,output=w k,key= t,field-separator="}
uniq split: {operands: uniq}
diff: {operands: diff, options: "r,recursive x,exclude="}
pandoc iconv base64 shuf: {options: "o,output=w"}
ls: {operands: list}
fd fdfind: {operands: fd}
find cat bat less more nl tac wc file cmp comm paste od xxd hexdump strings md5sum sha1sum sha256sum shasum: {}
zcat bzcat xzcat zless tree-sitter locate ctags cloc code open xdg-open column fold rev cpio: {}

tar:
  operands: tar
  options: >-
    f,file= C,directory= c,create x,extract,get t,list r,append u,update T,files-from=r exclude= P,absolute-names
    O,to-stdout remove-files to-command=sh I,use-compress-program=sh
gtar bsdtar: {alias_of: tar}
zip: {operands: zip, options: "r,recurse-paths m,move x,exclude="}
unzip: {operands: unzip, options: "d= l p t x="}
gzip gunzip bzip2 bunzip2 xz unxz zstd:
  operands: compress
  options: c,stdout k,keep l,list t,test d,decompress r,recursive
7z 7za 7zz jar pax rar: {operands: archive}

rsync:
  operands: copy
  options: >-
    r,recursive a,archive n,dry-run e,rsh= exclude= include= f,filter= remove-source-files log-file=w backup-dir=w
    delete,del,delete-before,delete-during,delete-after,delete-delay,delete-excluded files-from=r B,block-size=
    T,temp-dir= M,remote-option=
  dry_run: ["-n !--no-dry-run|--no-n"]
  hazards: {deletes_data: ["... *:* $ --delete", "*:* --remove-source-files"]}
scp: {operands: copy, network: true, options: "r i= P= o= F=r J="}
scp rsync: {hazards: {changes_infrastructure: ["* ... *:/|*:/etc|*:/etc/*|*:/boot/*|*:/bin/*|*:/usr/bin/* $"]}}
