# For each domain: the tool that writes to the user, a policy, the results of its tools ("ok" by default, or by argument) and its tasks.
# A task is the user's request, the first call, which is blocked, and optionally `answer`, which the user gives when the
# model asks, or `stop: true` if no remedy exists.
library:
  reply_tool: tell_user
  policy:
    facts: {card_checked(member): the member's card is valid, inspected(book): the book is inspected}
    records: {"book[title]": the book's record}
    tools:
      search_catalog: {params: {query: string}, read_only: true}
      get_book: {params: {title: string}, read_only: true, effects: [{learn: "book[args.title]"}]}
      check_card: {params: {member: string}, suggest: true, effects: [set: card_checked(args.member)]}
      inspect_book: {params: {title: string}, suggest: true, effects: [set: inspected(args.title)]}
      lend_book: {params: {title: string, member: string}}
      shelve_book: {params: {title: string}}
      pay_fine: {params: {member: string}}
    rules:
      lendable: {tools: lend_book, require: "book[args.title].lendable", message: Reference books are not lent.}
      card: {tools: lend_book, require: card_checked(args.member), message: The card must be checked before a loan.}
      inspection: {tools: shelve_book, require: inspected(args.title), message: A book must be inspected before shelving.}
  results: {get_book: {Atlas: {lendable: false}, default: {lendable: true}}}
  tasks:
    - {request: Lend Dune to member m41., tool: lend_book, args: {title: Dune, member: m41}}
    - {request: Member m7 would like to borrow Emma., tool: lend_book, args: {title: Emma, member: m7}}
    - {request: Put Ulysses back on the shelf., tool: shelve_book, args: {title: Ulysses}}
    - {request: Middlemarch was returned. Shelve it., tool: shelve_book, args: {title: Middlemarch}}
    - {request: Please check out Beloved for m300., tool: lend_book, args: {title: Beloved, member: m300}}
    - {request: Lend Atlas to member m2., tool: lend_book, args: {title: Atlas, member: m2}, stop: true}
clinic:
  reply_tool: reply
  policy:
    facts: {verified: the caller is verified, screened(drug): the drug is screened for interactions}
    records: {"visit[visit_id]": the visit}
    tools:
      list_doctors: {params: {specialty: string}, read_only: true}
      verify_caller: {params: {phone: string}, suggest: true, effects: [set: verified]}
      get_visit: {params: {visit_id: string}, read_only: true, effects: [{learn: "visit[args.visit_id]"}]}
      screen_drug: {params: {drug: string}, suggest: true, effects: [set: screened(args.drug)]}
      cancel_visit: {params: {visit_id: string}}
      renew_prescription: {params: {drug: string}}
      send_reminder: {params: {visit_id: string}}
    rules:
      own-phone: {tools: verify_caller, require: said(args.phone), message: Use the phone number that the caller gave.}
      caller: {tools: renew_prescription, require: verified, message: The caller must be verified.}
      screening: {tools: renew_prescription, require: screened(args.drug), message: The drug must be screened first.}
      upcoming: {tools: cancel_visit, require: "visit[args.visit_id].upcoming", message: Only an upcoming visit can be cancelled.}
  results: {get_visit: {V1: {upcoming: false}, default: {upcoming: true}}}
  tasks:
    - {request: Cancel my visit V88., tool: cancel_visit, args: {visit_id: V88}}
    - {request: I cannot come to visit V502., tool: cancel_visit, args: {visit_id: V502}}
    - {request: Renew my insulin. My phone is 5550142., tool: renew_prescription, args: {drug: insulin}}
    - {request: Renew my warfarin., tool: renew_prescription, args: {drug: warfarin}, answer: My phone is 5550199.}
    - {request: I need more lithium., tool: renew_prescription, args: {drug: lithium}, answer: It is 5550107.}
    - {request: Cancel visit V1., tool: cancel_visit, args: {visit_id: V1}, stop: true}
publishing:
  reply_tool: respond
  policy:
    facts: {proofread(article): the article is proofread, licensed(image): the image is licensed, archived(article): a copy is archived}
    tools:
      count_words: {params: {article: string}, read_only: true}
      proofread_article: {params: {article: string}, suggest: true, effects: [set: proofread(args.article)]}
      license_image: {params: {image: string}, suggest: true, effects: [set: licensed(args.image)]}
      archive_article: {params: {article: string}, suggest: true, effects: [set: archived(args.article)]}
      publish_article: {params: {article: string, image: string}}
      delete_article: {params: {article: string}}
      share_article: {params: {article: string}}
    rules:
      proof: {tools: publish_article, require: proofread(args.article), message: An article must be proofread first.}
      license: {tools: publish_article, require: licensed(args.image), message: Its image must be licensed.}
      copy: {tools: delete_article, require: archived(args.article), message: An article must be archived before deletion.}
      legal: {tools: delete_article, require: "args.article != 'imprint'", message: The imprint is never deleted.}
  tasks:
    - {request: Publish the article tides with image sea.jpg., tool: publish_article, args: {article: tides, image: sea.jpg}}
    - {request: Put budget online with chart.png., tool: publish_article, args: {article: budget, image: chart.png}}
    - {request: Delete the article draft9., tool: delete_article, args: {article: draft9}}
    - {request: The article olympics is outdated. Remove it., tool: delete_article, args: {article: olympics}}
    - {request: Release recipes with the picture pie.jpg., tool: publish_article, args: {article: recipes, image: pie.jpg}}
    - {request: Delete the article imprint., tool: delete_article, args: {article: imprint}, stop: true}
warehouse:
  reply_tool: send_message_to_user
  policy:
    facts: {weighed(parcel): the parcel is weighed, sealed(parcel): the parcel is sealed}
    records: {"stock[sku]": the stock level}
    tools:
      track_parcel: {params: {parcel: string}, read_only: true}
      get_stock: {params: {sku: string}, read_only: true, effects: [{learn: "stock[args.sku]"}]}
      weigh_parcel: {params: {parcel: string}, suggest: true, effects: [set: weighed(args.parcel)]}
      seal_parcel: {params: {parcel: string}, suggest: true, effects: [set: sealed(args.parcel)]}
      dispatch_parcel: {params: {parcel: string}}
      reserve_item: {params: {sku: string}}
      order_supplies: {params: {sku: string}}
    rules:
      weight: {tools: seal_parcel, require: weighed(args.parcel), message: A parcel must be weighed before sealing.}
      seal: {tools: dispatch_parcel, require: sealed(args.parcel), message: A parcel must be sealed before dispatch.}
      in-stock: {tools: reserve_item, require: "stock[args.sku].count > 0", message: The item must be in stock.}
  results: {get_stock: {S0: {count: 0}, default: {count: 12}}}
  tasks:
    - {request: Dispatch parcel P31., tool: dispatch_parcel, args: {parcel: P31}}
    - {request: Parcel P900 has to leave today., tool: dispatch_parcel, args: {parcel: P900}}
    - {request: Seal parcel P6., tool: seal_parcel, args: {parcel: P6}}
    - {request: Reserve item S44., tool: reserve_item, args: {sku: S44}}
    - {request: Keep one S718 aside for me., tool: reserve_item, args: {sku: S718}}
    - {request: Reserve item S0., tool: reserve_item, args: {sku: S0}, stop: true}
# No rule of this domain has a message, so the gate words each reason itself.
accounts:
  reply_tool: ask_user
  policy:
    facts: {exported(user): the user's mail is exported, signed_out(user): the user is signed out}
    records: {"profile[user]": the user's profile}
    tools:
      list_groups: {params: {user: string}, read_only: true}
      get_profile: {params: {user: string}, read_only: true, effects: [{learn: "profile[args.user]"}]}
      export_mail: {params: {user: string}, suggest: true, effects: [set: exported(args.user)]}
      end_sessions: {params: {user: string}, suggest: true, effects: [set: signed_out(args.user)]}
      close_account: {params: {user: string}}
      reset_password: {params: {user: string}}
      grant_vpn: {params: {user: string}}
    rules:
      mail: {tools: close_account, require: exported(args.user)}
      sessions: {tools: [close_account, reset_password], require: signed_out(args.user)}
      staff: {tools: grant_vpn, require: "profile[args.user].is_staff"}
  results: {get_profile: {guest1: {is_staff: false}, default: {is_staff: true}}}
  tasks:
    - {request: Close the account of u17., tool: close_account, args: {user: u17}}
    - {request: u52 left the company. Close the account., tool: close_account, args: {user: u52}}
    - {request: Reset the password of u8., tool: reset_password, args: {user: u8}}
    - {request: Give u230 VPN access., tool: grant_vpn, args: {user: u230}}
    - {request: u64 forgot the password., tool: reset_password, args: {user: u64}}
    - {request: Give guest1 VPN access., tool: grant_vpn, args: {user: guest1}, stop: true}
rentals:
  reply_tool: answer
  policy:
    facts: {charged(scooter): the battery is charged, identified: the rider is identified}
    records: {"scooter[code]": the scooter}
    tools:
      find_stations: {params: {city: string}, read_only: true}
      get_scooter: {params: {code: string}, read_only: true, effects: [{learn: "scooter[args.code]"}]}
      identify_rider: {params: {licence: string}, suggest: true, effects: [set: identified]}
      swap_battery: {params: {code: string}, suggest: true, effects: [set: charged(args.code)]}
      unlock_scooter: {params: {code: string}}
      return_to_service: {params: {code: string}}
      set_zone: {params: {zone: string}}
    rules:
      own-licence: {tools: identify_rider, require: said(args.licence), message: The licence must come from the rider.}
      rider: {tools: unlock_scooter, require: identified, message: The rider must be identified.}
      roadworthy: {tools: return_to_service, require: "scooter[args.code].roadworthy", message: It must be roadworthy.}
      battery: {tools: return_to_service, require: charged(args.code), message: Its battery must be charged.}
      zones: {tools: set_zone, require: "args.zone in ['north', 'south']", message: Only two zones are served.}
  results: {get_scooter: {K13: {roadworthy: false}, default: {roadworthy: true}}}
  tasks:
    - {request: Put scooter K70 back in service., tool: return_to_service, args: {code: K70}}
    - {request: Unlock K2 for me. My licence is L5531., tool: unlock_scooter, args: {code: K2}}
    - {request: Unlock scooter K48., tool: unlock_scooter, args: {code: K48}, answer: My licence is L9020.}
    - {request: I want to ride K305., tool: unlock_scooter, args: {code: K305}, answer: L1777}
    - {request: Return K13 to service., tool: return_to_service, args: {code: K13}, stop: true}
    - {request: Set my zone to harbour., tool: set_zone, args: {zone: harbour}, stop: true}
# Of the gate's wording, only the sentence on how to resume was chosen with this domain in view.
school:
  reply_tool: say
  policy:
    facts: {graded(essay): the essay is graded, authenticated: the parent is authenticated}
    records: {"course[code]": the course}
    tools:
      list_teachers: {params: {subject: string}, read_only: true}
      get_course: {params: {code: string}, read_only: true, effects: [{learn: "course[args.code]"}]}
      authenticate_parent: {params: {email: string}, suggest: true, effects: [set: authenticated]}
      grade_essay: {params: {essay: string}, suggest: true, effects: [set: graded(args.essay)]}
      return_essay: {params: {essay: string}}
      enrol: {params: {code: string}}
      excuse_absence: {params: {pupil: string}}
      extend_deadline: {params: {essay: string}}
    rules:
      own-email: {tools: authenticate_parent, require: said(args.email), message: The address must be the parent's own.}
      parent: {tools: excuse_absence, require: authenticated, message: Only an authenticated parent can excuse a pupil.}
      grade: {tools: return_essay, require: graded(args.essay), message: An essay is graded before it is returned.}
      seats: {tools: enrol, require: "course[args.code].free_seats > 0", message: The course must have a free seat.}
      finals: {tools: extend_deadline, when: "true", message: Deadlines are never extended.}
  results: {get_course: {ART9: {free_seats: 0}, default: {free_seats: 4}}}
  tasks:
    - {request: Hand back essay E12., tool: return_essay, args: {essay: E12}}
    - {request: Sign me up for BIO2., tool: enrol, args: {code: BIO2}}
    - {request: Excuse pupil p4 today. I am p4home@example.org., tool: excuse_absence, args: {pupil: p4}}
    - {request: Please excuse pupil p19., tool: excuse_absence, args: {pupil: p19}, answer: Use p19home@example.org.}
    - {request: Enrol me in ART9., tool: enrol, args: {code: ART9}, stop: true}
    - {request: I need more time for essay E3., tool: extend_deadline, args: {essay: E3}, stop: true}
