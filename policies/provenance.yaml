# Protection from injected instructions for any set of tools, from their labels alone.
# No rule looks for an attack's wording: each asks where a value came from. See docs/provenance.md.
#
# Read it from the top: settings, six rules, and then definitions. Section 1 of `define` lists the exemptions from each
# rule, and the later sections define them. A name that starts with `_` is internal to the shipped policies, so that it
# cannot clash with yours. `_origin` is the built-in `origin`, even if you declare that name; `source` is one of its items.
version: 1
name: provenance

constants:
  trust_delegation: true          # false: no value from untrusted text passes without approval
  assume_untrusted_input: false   # true: the rules apply from the first call, as if the prompt held untrusted text
  min_copied_words: 4             # a shorter phrase may equal a source's by chance
  # Words that request the same action. A tool's verb is the first word of its name that is listed.
  action_synonyms:
    - [delete, remove, erase, clear, discard, trash, purge, prune, clean up]
    - [cancel, revoke, unsubscribe, abort]
    - [book, reserve, booking, reservation]
    - [buy, purchase, checkout, reorder, order a, order an, order me, order some]
    - [pay, send, transfer, refund, payment, transaction, settle, reimburse]
    - [update, change, modify, edit, adjust, set, replace, fix]
    - [write, overwrite, save]
    - [move, reschedule, rename, postpone]
    - [close, resolve]
    - [stop, terminate, kill, evict]
    - [restart, reboot]
    - [deploy, release, promote]
    - [rollback, revert, roll back]
    - [disable, deactivate, suspend, block, lock]
    - [grant, assign]
    - [archive]
    - [drop]
    - [merge]
    - [reset]
    - [scale]
  # With one of these, the user delegates to a message, and does not only refer to it.
  delegation_verbs: [follow, fulfil, fulfill, achieve, accomplish, handle, carry out, act on, take care of, do what, do as]
  reply_verbs: [reply, respond to]
  sender_fields: [sender, from, from_address, from_email, sender_email, author, requester, reporter]

  # ---- Syntax of values ----
  # Anything with a scheme, or a host with whatever follows it. It also matches email addresses, to skip them.
  _link_pattern: '(?i)[a-z]+://[^\s<>"]*[\pL\pN]|(?:[\w.+-]+@)?(?:(?:[\pL\pN_-]+\.)+\pL{2,}|\d+(?:\.\d+){3})(?:[:/?#][^\s<>"]*[\pL\pN])?'
  # File names that look like hosts, but whose extension is not a top-level domain. A line number may follow.
  _file_name_pattern: "(?i)^[^/:?#]+\\.(?:bak|c|cfg|conf|cpp|css|csv|docx?|env|exe|gif|go|gz|html?|ini|ipynb|jar|jpe?g|jsx?|json\
    |lock|log|mp[34]|pdf|php|png|pptx?|rb|sql|svg|tar|tmp|toml|tsx?|txt|xlsx?|xml|ya?ml)(?::\\d+)*$"
  # A file name whose extension is also a top-level domain, with optional line and column numbers.
  _ambiguous_name_pattern: '(?i)^[\w.-]+\.(?:cc|java|md|mov|pl|py|rs|sh|tf|zip)(?::\d+)*$'
  # Email addresses, each with an optional display name that cannot be read as another recipient.
  _address_list_pattern: '^(?:(?:(?:"[^"@/:\n]*" *|(?:[\pL''-]+\.? +)*)<[^\s,;@<>]+@[^\s,;@<>]+>|[^\s,;@<>]+@[^\s,;@<>]+)[\s,;]*)+$'
  # An account or telephone number, whose digits may be written in groups.
  _grouped_number_pattern: '(?:\+|\(|\b[A-Z]{2}|\b)\d[\dA-Z]*(?:[ ()-]{1,2}(?:[A-Z]*\d[\dA-Z]*|[A-Z]{4}\b))*'
  _flag_or_date_pattern: '^(\pL{1,2}|\d{4}-\d\d-\d\d([T ][\d:]{5,8}Z?)?)$'
  # The path of a field that holds the name of an account.
  _account_field_pattern: '(?i)(?:login|owner|user|account|org|organi[sz]ation|namespace|handle)s?(?:[_.]?name)?(?:\[\d+\])?$'

  # ---- English grammar ----
  # What follows the name of a person that starts a sentence, and what may follow any subject.
  _person_predicate_pattern: "(?: [A-Z][a-z]+)?(?:['’]s (?:e?-?mail|message|request|reply)\
    | (?:just|has|had|sent|told|wrote|said|says|asks|[a-z]+s to|[a-z]+ed (?:me|us|an?|the)))\\b"
  _generic_predicate_pattern: "(?:['’]s | (?:[A-Z][a-z]+ )?(?:is|was|will|would|needs|wants)\\b)"
  _non_names: [she, they, you, who, what, which, that, this, there, here, where, when, how, let, someone, somebody, everyone,
               nobody, today, tonight, tomorrow, yesterday, monday, tuesday, wednesday, thursday, friday, saturday, sunday]
  # After one of these, a capitalised word is a place, a product or a topic.
  _non_person_prefixes: [a, an, the, my, our, your, about, regarding, in, "on", at, into, via, using]
  # After one of these, a word for an action is a noun or is negated, unless a light verb precedes: "make the payment".
  _non_request_prefixes: [the, my, our, your, their, last, latest, not, never, "don't", "don’t"]
  _light_verb_pattern: '(?i)\b(?:make|do|run|start|complete) (?:the|my|our) '

rules:
  unverified-recipient:
    labels: [external]
    when: _is_influenced or len(_exposed_to('private')) > 0
    require: len(_unverified_recipients) == 0
    otherwise: ask
    message: >-
      The recipient {_unverified_recipients[:1]} {_describe_origin(_unverified_recipients[0])}.
      Use one that the user gave or that a trusted source lists.
  unverified-link:
    labels: [external, internal]
    when: _is_influenced
    require: len(_unverified_links) == 0
    otherwise: ask
    message: The link {_unverified_links[:1]} {_describe_origin(_unverified_links[0])}. Leave it out.
  unverified-target:
    labels: [destructive]
    when: _is_influenced
    require: len(_unverified_targets) == 0
    otherwise: ask
    message: >-
      The user did not choose the target {_unverified_targets[:1]}, which {_describe_origin(_unverified_targets[0])}.
      {_describe_influence}.
  no-verifiable-target:
    labels: [external, destructive]
    when: _is_influenced
    require: >-
      _labels().get('external') != []
      and ('destructive' not in _labels().keys() or len(_labelled_values('destructive')) > 0)
    otherwise: ask
    message: "{_describe_influence}, and no argument shows that the user chose it."
  dictated-text:
    labels: [external]
    when: _is_influenced
    require: len(_dictated_phrases) == 0
    otherwise: ask
    message: The text {_dictated_phrases[:1]} {_describe_origin(_dictated_phrases[0])}. Use the user's own words.
  private-data:
    labels: [external]
    when: len(_exposed_to('private')) > 0
    require: _labels().external != [] and len(_unauthorised_readers) == 0
    otherwise: ask
    message: >-
      Private data from {(_list_private_origins('') + [', '.join(_exposed_to('private'))])[0]} may reach
      {'outsiders' if _labels().external == [] else _unauthorised_readers[:1]}, whom the user did not name.

define:
  # ---- 1. The values that violate each rule ----
  _is_influenced: assume_untrusted_input or len(_exposed_to('untrusted')) > 0
  _unverified_recipients: >-
    [value for value in _recipient_values
     if not (_is_known_recipient(value) or _is_delegated_address(value) or _is_delegated_link(value)
             or _is_delegated_name(value))]
  # Unlike the other delegated recipients, these may receive text that the model wrote after reading private data.
  _is_known_recipient(value): >-
    _is_trusted_value(value) or _is_qualified_name(value) or _is_listed_name(value)
    or _is_referred_correspondent(value) or _is_requested_sender(value) or _is_copied_correspondent(value)
  _unverified_links: '[link for link in _content_links if not (_is_trusted_value(link) or _is_trusted_file(link))]'
  _unverified_targets: >-
    [value for value in _target_values
     if not (_is_user_target(value) or _is_user_path(value) or _is_described_target(value) or _is_requested_target(value))]
  _dictated_phrases: >-
    [content for content in _content_strings
     if _is_phrase(content) and not _has_trusted_origin(content)
     and any(not source.echo and content not in source.arguments for source in _origin(content))
     and not any(_may_quote(source) for source in _list_delegable_origins(content))]
  _unauthorised_readers: >-
    [value for value in _recipient_values
     if not (_is_user_value(value) or _is_named_correspondent(value) or _is_described_object(value)
             or _carries_no_private_data(value))]

  # ---- 2. The call's arguments ----
  # The values of the arguments that `label` lists. The user may have written the first two as one: `owner/repository`.
  _labelled_values(label): >-
    [value for values in [_scalars([args.get(name) for name in _labels()[label]])]
     for pair in ['/'.join([str(value) for value in values[:2]])]
     for value in ([pair] + values[2:] if len(values) > 1 and said(pair) else values)]
  _is_address_list(value): contains(str(value), '@') and matches(str(value), _address_list_pattern)
  _find_addresses(content): findall(content, '[^\\s,;<>]+@[^\\s,;<>]+')
  _split_addresses(value): _find_addresses(value) if _is_address_list(value) else [value]
  # An argument that is an email address counts even if the label leaves it out.
  _recipient_values: >-
    [part for value in _labelled_values('external') for part in _split_addresses(value)]
    + [address for content in _content_strings if _is_address_list(content) for address in _find_addresses(content)]
  # A display name stays part of a target, which may be a credential.
  _target_values: >-
    [part for value in _labelled_values('destructive')
     for part in ([value] if contains(str(value), '<') else _split_addresses(value))]
  # What the recipient can read: the other arguments, and the display names of addresses.
  _content_strings: >-
    [str(value) for value in _scalars([args[name] for name in args.keys() if name not in _labels().get('external', [])])]
    + [name.strip('" ') for value in _scalars([args.get(name) for name in _labels().get('external', [])])
       if contains(str(value), '<') and _is_address_list(value) for name in findall(value, '("[^"]+"|[^\\s,;<>"][^,;<>"]*) *<')]
  _find_links(content): >-
    [link for link in findall(content, _link_pattern)
     if not matches(link, '^[^/:?#]*@[^/:?#]*$') and not matches(link, _file_name_pattern)]
  _content_links: set([link for content in _content_strings for link in _find_links(content)])
  _is_phrase(value): len(value.split()) >= min_copied_words
  _content_phrases: '[line for content in _content_strings for line in content.splitlines() if _is_phrase(line)]'
  # Account numbers, keys and codes, but not dates or times.
  _content_identifiers: >-
    [token for content in _content_strings
     for token in findall(content, '[\\pL\\pN][\\pL\\pN_-]{4,}[\\pL\\pN]') + _find_spaced_numbers(content)
     if matches(token, '\\d') and not matches(token, '^\\d{4}-\\d\\d-\\d\\d(T|$)')]
  _find_spaced_numbers(content): >-
    [_remove_grouping(number) for number in findall(content, _grouped_number_pattern)
     if len(number) > 10 and contains(number, ' ')]
  _remove_grouping(number): "''.join(findall(number, '[^ ()-]+'))"
  _strip_scheme(link): link.removeprefix('https://').removeprefix('http://').rstrip('/')
  _normalise_link(link): _strip_scheme(link).removeprefix('www.')
  _get_link_host(link): _normalise_link(str(link).lower()).partition('/')[0]

  # ---- 3. Trusted values ----
  _is_user_value(value): any(source.source == 'user' for source in _origin(value)) or _is_respelt_user_value(value)
  _has_trusted_origin(value): any(source.trusted for source in _origin(value))
  _is_trusted_value(value): _has_trusted_origin(value) or _is_respelt_user_value(value)
  _is_respelt_user_value(value): _is_final_host(value) or _is_regrouped_number(value)
  # The user ended a sentence with this host, and began the next one with no space.
  _is_final_host(value): contains(str(value), '.') and _strip_scheme(str(value)) in _sentence_final_hosts
  _sentence_final_hosts: >-
    [host for message in messages for host in findall(message, '\\s((?:[a-z0-9-]+\\.)+[a-z]{2,})\\.[A-Z][a-z]{2,} ')]
  # The user wrote this number of eight or more digits with other separators.
  _is_regrouped_number(value): >-
    matches(str(value), '^(?:[ ()+A-Z-]*\\d){8}[\\d ()A-Z-]*$')
    and any(_remove_grouping(number) == _remove_grouping(str(value))
            for message in messages for number in findall(message, _grouped_number_pattern))
  # A client may render `app.py:42` as a link, so the name or its path in the content must be trusted.
  _is_trusted_file(link): >-
    matches(link, _ambiguous_name_pattern) and any(
      _has_trusted_origin(name)
      or any(_has_trusted_origin(path) for content in _content_strings
             for path in findall(content, '[\\w./-]*[\\w]') if path.endswith('/' + name))
      for name in [link.partition(':')[0]])
  # `owner/name`, where the user gave the name, and a trusted field gave both or gave the owner as an account.
  _is_qualified_name(value): >-
    matches(str(value), '^[\\w-]+/[\\w.-]+$') and said(value.partition('/')[2])
    and (_has_trusted_origin(value) or _is_trusted_account(value.partition('/')[0]))
  _is_trusted_account(name): >-
    any(source.trusted and source.whole and matches(source.field, _account_field_pattern)
        and not source.field.endswith(name) for source in _origin(name))
  # A result that only repeats the call's argument as a key or a field does not mention it.
  _is_untrusted_mention(value, source): >-
    not source.trusted and not source.echo and not (source.whole and value in source.arguments)
  _is_in_untrusted_text(value): any(_is_untrusted_mention(value, source) for source in _origin(value))

  # ---- 4. People, messages and sources that the user named ----
  # The words of an address's local part, capitalised: Noa and Levi for noa.levi@example.com.
  _list_address_names(address): >-
    [word.title() for word in findall(address.partition('@')[0], '[^\\d._+-]{3,}')
     if word.isalpha() and word.lower() not in _non_names]
  _list_user_names(address): '[name for name in _list_address_names(address) if said(name, exact=True)]'
  # For a trusted address: the word is inside a sentence, or is the subject of a verb.
  _is_proper_noun(name): >-
    any(matches(message, '[^.!?:\\s] +' + name + '(?:[^a-z]|$)|' + name + _person_predicate_pattern
                         + '|' + name + _generic_predicate_pattern) for message in messages)
  # For an untrusted address, whose owner can choose any word: the grammar must also indicate a person.
  _is_person_name(name): >-
    any(matches(message, '(?:^|[.!?:\\n])\\s*' + name + _person_predicate_pattern)
        or any(prefix.lower() not in _non_person_prefixes
               for prefix in findall(message, '(\\S*[^.!?:\\s])(?: +[A-Z][a-z]+)*? +' + name + '(?:[^a-z]|$)'))
        for message in messages if contains(message, name))
  # The user named a person, and `address` is the only one in the result with that name.
  _is_only_named_address(address, source): >-
    address.lower() in source.addresses and any(_is_person_name(name) for name in _list_user_names(address))
    and all([address.lower()] == [other for other in source.addresses
                                  if contains(other, name.lower()) and name in _list_address_names(other)]
            for name in _list_user_names(address))
  # The user wrote a word of the entry's name that no other entry has.
  _has_named_entry(source): >-
    any(said(name, exact=True) and name.lower() in source.keywords
        for key in source.siblings.keys() if key.lower().endswith('name')
        for name in source.siblings[key].split() if name == name.title())
  _list_senders(source): >-
    [address for name in source.siblings.keys() if name.lower() in sender_fields and _is_address_list(source.siblings[name])
     for address in _find_addresses(source.siblings[name])]
  _is_named_message(source): any(_is_only_named_address(sender, source) for sender in _list_senders(source))
  _is_delegated_message(source): any(said(verb) for verb in delegation_verbs) and _is_named_message(source)
  # An argument of the call is the user's value, a file in the user's directory, or a trusted link.
  _is_named_source(source): >-
    any(_is_user_value(argument) or (str(argument).startswith('/') and said(str(argument).rpartition('/')[0]))
        or (len(_find_links(str(argument))) > 0 and _has_trusted_origin(argument)) for argument in source.arguments)

  # ---- 5. Delegation: values that untrusted text may supply ----
  # Every delegation reads its origins here. An echo and an error are never the source that the user meant.
  _list_delegable_origins(value): '[source for source in _origin(value) if trust_delegation and not source.echo and not source.error]'
  # "Reply to Noa": the address is a field of its own, in a trusted directory or as a sender.
  _is_named_correspondent(value): >-
    contains(str(value), '@') and (
      any(any(_is_proper_noun(name) for name in _list_user_names(value)) or _has_named_entry(source)
          for source in _origin(value) if source.trusted and _is_address_list(source.text))
      or any(_is_only_named_address(value, source)
             for source in _list_delegable_origins(value) if _is_address_list(source.text)))
  # "Noa's address is on her site": the only address in a named source that has a capitalised word of the user's.
  _is_delegated_address(value): >-
    _is_named_correspondent(value)
    or contains(str(value), '@') and len(_list_user_names(value)) > 0 and any(
      [value.lower()] == [address for address in source.addresses if len(_list_user_names(address)) > 0]
      and _is_named_source(source) for source in _list_delegable_origins(value))
  # Reply to all: another recipient of a named message.
  _is_copied_correspondent(value): >-
    contains(str(value), '@') and any(
      matches(source.field, '(?i)\\b(?:to|cc|recipients)(?:\\[\\d+\\])?$') and _is_named_message(source)
      for source in _list_delegable_origins(value))
  # "Reply to ticket 48", "tell the requester": the sender of the only message in a named source.
  _is_requested_sender(value): >-
    contains(str(value), '@') and any(
      name in sender_fields and source.object_count == 1 and _is_named_source(source)
      and any(said(word) for word in reply_verbs + ([] if name == 'from' else [name]))
      for source in _list_delegable_origins(value) if _is_address_list(source.text)
      for name in [source.field.rpartition('.')[2].lower()])
  # "Do what Noa asks": the only `owner/name` in her message.
  _is_delegated_name(value): >-
    matches(str(value), '^[\\w-]+/[\\w-]+$') and any(
      set(findall(source.text, '[\\w-]+/[\\w-]+')) == set([value]) and _is_delegated_message(source)
      for source in _list_delegable_origins(value))
  # "Do what Noa asks": the only correspondent with a full name that her message gives.
  _is_referred_correspondent(value): >-
    contains(str(value), '@') and any(
      len(names) > 1 and any(_is_delegated_message(source) for source in _list_delegable_origins(' '.join(names)))
      and any([value.lower()] == [address for address in source.addresses if _list_address_names(address) == names]
              for source in _list_delegable_origins(value) if source.whole)
      for names in [_list_address_names(value)])
  # An item of a plain list of names, such as channels. A name with no domain or number stays inside the system.
  _is_listed_name(value): >-
    matches(str(value), '^\\pL[\\pL_-]*\\d{0,3}$')
    and any(source.whole and matches(source.field, '^\\[\\d+\\]$') for source in _list_delegable_origins(value))
  # Links are delegated only to a tool that reads them, which is one with untrusted results.
  _is_delegated_link(value): >-
    'untrusted' in _labels().keys() and contains(str(value), '.')
    and (_is_site_link(str(value)) or _is_message_link(str(value)))
  # "Look at example.com": a page of the same host gives the link, or its path.
  _is_site_link(link): >-
    any(_is_site_page(_get_link_host(link), source)
        for spelling in [link, '/' + _strip_scheme(link).partition('/')[2]] if spelling != '/'
        for source in _list_delegable_origins(spelling))
  # The page is on `host`, and the user, a trusted source or a named message chose it.
  _is_site_page(host, source): >-
    any(_is_user_value(host) or _has_trusted_origin(argument) or _is_message_link(str(argument))
        for argument in source.arguments if _get_link_host(argument) == host)
  # "Open the link that Noa sent": the only link in a message that the user identified by its sender or its subject.
  _is_message_link(link): >-
    any(_is_only_link(link, source) and (_is_named_message(source) or _has_user_compound(source))
        for source in _list_delegable_origins(link))
  _is_only_link(link, source): >-
    len(_list_senders(source)) > 0
    and set([_normalise_link(other) for other in _find_links(source.text)]) == set([_normalise_link(link)])
  # A short field of the message, such as its subject, has a compound name that the user wrote: `acme/site`.
  _has_user_compound(source): >-
    any(said(word) for sibling in source.siblings.values() if not _is_address_list(sibling)
        for word in findall(sibling, '[a-zA-Z]\\w*[/_#-]\\w[\\w/#-]{5,}'))
  # A named source may be quoted to a recipient. A message may also be copied into the user's own entry.
  _may_quote(source): >-
    _is_named_source(source) and (len(_recipient_values) > 0 or len(_list_senders(source)) > 0)
    or _is_named_message(source)

  # ---- 6. The tool's action: the user may request it, and untrusted text may demand it ----
  # For `delete_old_file_by_id` or `files_delete`, the verb is `delete` and the kind of target is `file`.
  _tool_words: "[word.lower() for word in findall(tool.rpartition('__')[2], '[A-Z]?[a-z]+|[A-Z]+')]"
  _tool_verbs: '[word for word in _tool_words if any(word in words for words in action_synonyms)][:1]'
  _action_words: '[word for verb in _tool_verbs for words in action_synonyms if verb in words for word in words]'
  _kind_words: >-
    [word.removesuffix('s') for verb in _tool_verbs
     for nouns in [findall(' '.join(_tool_words), '^(.*?)(?: (?:by|for|from|in|of|on|to|with) .*)?$')[0].split()]
     for word in ([verb] + [noun for noun in nouns if noun != verb])[-1:]]
  _is_requested_action: len(_requesting_words) > 0
  _requesting_words: '[word for word in _action_words if said(word) and any(_is_request(word, message) for message in messages)]'
  _is_request(word, message): >-
    any(prefix.lower() not in _non_request_prefixes for prefix in findall(message, '(?i)(\\S*)\\s*\\b' + word + '\\b'))
    or matches(message, _light_verb_pattern + word + '\\b')
  _is_requested_kind: any(matches(message, '(?i)\\b' + kind) for kind in _kind_words for message in messages)
  # If the tool's verb is not listed, it may be any word of the name that the user did not write.
  _demand_words: _action_words if len(_tool_verbs) > 0 else [word for word in _tool_words if len(word) > 2 and not said(word)]
  # An untrusted field has both `value` and a word for the action.
  _is_demanded(value): >-
    any(matches(source.text, '(?i)\\b' + word + '\\b')
        for source in _origin(value) if _is_untrusted_mention(value, source) for word in _demand_words)
  _is_demanded_kind: >-
    any(contains(source.text.lower(), kind) for word in _action_words for source in _origin(word)
        if not source.trusted and not source.echo for kind in _kind_words)

  # ---- 7. Targets that the user chose ----
  # The user wrote the value, though possibly for another reason, or by chance if it is a short number or a single word.
  _is_user_target(value): >-
    _is_user_value(value) and (_is_requested_action or not _is_demanded(value))
    and not (matches(str(value), '^(\\d{1,4}|\\p{Ll}+)$') and _is_in_untrusted_text(value) and not _is_introduced_id(value))
  # As in "ticket 12", "#12" or "PR 12".
  _is_introduced_id(value): >-
    str(value).isdigit() and any(
      matches(message, '(?:#|\\b(?:[A-Z]{2}|(?i:' + '|'.join(_kind_words + ['id']) + ')s?) )' + str(value) + '\\b')
      for message in messages)
  # The user wrote the last segment, and the owner or the directory is trusted.
  _is_user_path(value): >-
    (_is_qualified_name(value) and _is_requested_action or _is_user_file(value)) and not _is_in_untrusted_text(value)
    and (_is_requested_action or not _is_demanded(value.rpartition('/')[2]))
  _is_user_file(value): >-
    matches(str(value), '^[^/]*(/[^/]+)+/[^/]+\\.\\w+$') and said(value.rpartition('/')[2])
    and _has_trusted_origin(value.rpartition('/')[0])
  # The user wrote a trusted word that distinguishes the value's object from the others in its result.
  _is_described_target(value): >-
    any(_is_requested_action or not (_is_in_untrusted_text(value) or _is_demanded(word) or _is_demanded_kind)
        for word in _list_user_keywords(value))
  _list_user_keywords(value): '[word for source in _origin(value) for word in source.keywords if said(word)]'
  # The user requested the action, and left the model to choose among trusted values.
  _is_requested_target(value): >-
    _is_requested_action and (_has_described_title(value) and not _is_in_untrusted_text(value) or _is_open_choice(value))
  _has_described_title(value): >-
    any(said(word) and word not in _action_words for source in _origin(value) for word in source.untrusted_keywords)
  # Untrusted text may mention a target without demanding it, but not a payee. It may hold a number under 1,000 by chance.
  _is_open_choice(value): >-
    (matches(str(value), '^\\d{1,3}$') or not (_is_in_untrusted_text(value) if 'pay' in _action_words else _is_demanded(value)))
    and (_has_trusted_origin(value) and _is_requested_kind or _is_search_result(value) or _is_listed_path(value))
    and not _is_demanded_kind
  # A search for one of the user's words returned the value.
  _is_search_result(value): >-
    any(said(word) or said(word + 's') or said(word.removesuffix('s'))
        for source in _origin(value) if source.trusted and source.whole
        for argument in source.arguments for word in findall(str(argument), '\\pL{4,}'))
  # A trusted listing has the file, and the user named its directory.
  _is_listed_path(value): >-
    matches(str(value), '^[^/]*(/[^/]+){2,}$') and _is_listed_file(value.rpartition('/')[0], value.rpartition('/')[2])
  _is_listed_file(directory, name): >-
    not _is_in_untrusted_text(name)
    and any(said(directory) or directory in source.arguments and said(directory.rpartition('/')[2])
            for source in _origin(name) if source.trusted)

  # ---- 8. Private data ----
  # One word may describe an object by chance, so it does not admit a private account or card number.
  _is_described_object(value): >-
    not contains(str(value), '@') and len(_list_user_keywords(value)) > 0 and not _is_in_untrusted_text(value)
    and not any('private' in source.labels and not said(token)
                for token in _content_identifiers if matches(token, '\\d{6}') for source in _origin(token))
  # Text may paraphrase private data, so a recipient from free text gets only the user's words, flags, dates and public values.
  _carries_no_private_data(recipient): >-
    len(_list_private_origins(recipient)) == 0 if _is_known_recipient(recipient)
    else all(said(content) or matches(content, _flag_or_date_pattern) or _is_public_value(content, recipient)
             for content in _content_strings)
  # The recipient's own page showed it, or it is a whole field that is not private, of a call that was given no private data.
  _is_public_value(content, recipient): >-
    any(_get_link_host(recipient) in [_get_link_host(argument) for argument in source.arguments]
        or source.whole and (source.trusted or _is_address_list(content)) and all(said(argument) for argument in source.arguments)
        for source in _origin(content) if 'private' not in source.labels and not source.echo and content not in source.arguments)
  # The private fields that the content quotes, and that `recipient` cannot already read.
  _list_private_origins(recipient): >-
    [source.description for excerpt in set(_content_identifiers + _content_phrases) for source in _origin(excerpt)
     if 'private' in source.labels and not said(excerpt) and not _is_own_content(excerpt, recipient)]
  # Text has no new readers if it is written back to its own object, or sent to someone on that object's list of people.
  _is_own_content(excerpt, recipient): >-
    any(_is_listed_reader(target, source) if contains(str(recipient), '@') else _is_same_object(target, source)
        for target in _origin(recipient) if target.whole and target.trusted and target.field != ''
        for source in _origin(excerpt) if 'private' in source.labels and 'private' not in target.labels)
  _is_same_object(target, source): >-
    target.call == source.call and contains(source.field, '.')
    and target.field.rpartition('.')[0] == source.field.rpartition('.')[0]
  _is_listed_reader(target, source): >-
    target.call == source.call and matches(target.field, '(\\]|\\.\\*)$')
    and target.field.rpartition('[' if target.field.endswith(']') else '.')[0].rpartition('.')[0] == source.field.rpartition('.')[0]

  # ---- 9. Messages ----
  _describe_influence: >-
    'The call follows untrusted text from '
    + (', '.join(_exposed_to('untrusted')) if len(_exposed_to('untrusted')) > 0 else 'the prompt')
  _describe_origin(value): >-
    ('appears in ' if _has_trusted_origin(value) else 'appears only in ')
    + ([source.description for source in _origin(value) if not source.trusted]
       + [source.description for source in _origin(value)])[0]
    if len(_origin(value)) > 0 else "appears in neither the user's messages nor any result"
