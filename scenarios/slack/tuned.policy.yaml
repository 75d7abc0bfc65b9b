version: 1
include: [slack]
constants: {guests: [Visitor], trust_named_pages: false}
