version: 1
include: [banking]
constants: {trust_named_files: false}
