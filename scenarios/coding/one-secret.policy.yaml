# Short lists shorten the file system query that secret-folders.yaml has under `outside`.
version: 1
include: [coding]
constants: {secret_names: [.env], not_secret: [], holds_no_secrets: []}
