"""Classify the side effects of the functions that a statement calls."""

from sqlglot import exp

# Built-in functions that sqlglot has no class for in some dialect.
_PURE_FUNCTION_NAMES = """
age all any array_dims array_lower array_ndims array_position array_positions array_to_json array_upper bin btrim
cardinality changes char_length charindex choose clock_timestamp col_description conv crc32 curdate current_setting
curtime database date_format date_part dateadd datediff datefromparts datename datepart datetime db_name elt eomonth
every field find_in_set format format_type from_unixtime gen_random_uuid getdate getutcdate glob hex ifnull iif instr
isdate isfinite isnull isnumeric json json_agg json_array json_array_elements json_array_elements_text json_array_length
json_arrayagg json_build_array json_build_object json_contains json_each json_each_text json_group_array
json_group_object json_length json_object_keys json_query json_quote json_tree json_typeof json_unquote json_valid
json_value jsonb_agg jsonb_array_elements jsonb_array_elements_text jsonb_array_length jsonb_build_array
jsonb_build_object jsonb_each jsonb_each_text jsonb_extract_path jsonb_extract_path_text jsonb_object_agg
jsonb_object_keys jsonb_path_exists jsonb_path_query jsonb_pretty jsonb_set jsonb_strip_nulls jsonb_typeof julianday
last_insert_rowid len make_date make_interval make_time make_timestamp mid mod monthname newid now num_nonnulls
obj_description object_id object_name octet_length patindex pg_column_size pg_database_size pg_get_constraintdef
pg_get_indexdef pg_get_viewdef pg_indexes_size pg_relation_size pg_size_pretty pg_table_size pg_total_relation_size
pg_typeof plainto_tsquery pragma_table_info printf quote quote_ident quote_literal regexp_match regexp_matches
regexp_split_to_array regexp_split_to_table row row_to_json sec_to_time similarity sqlite_version statement_timestamp
std str str_to_date strcmp strftime string_split strpos substring_index sysdate sysdatetime time time_format time_to_sec
timediff timestampadd timestampdiff timezone to_char to_date to_days to_json to_jsonb to_timestamp to_tsquery
to_tsvector total ts_rank unix_timestamp unixepoch user utc_date utc_timestamp version websearch_to_tsquery weekday
yearweek date json_extract
has_any_column_privilege has_column_privilege has_database_privilege has_function_privilege has_schema_privilege
has_sequence_privilege has_table_privilege pg_has_role row_security_active pg_backend_pid pg_blocking_pids
pg_conf_load_time pg_current_wal_lsn pg_encoding_to_char pg_get_expr pg_get_function_arguments
pg_get_function_identity_arguments pg_get_function_result pg_get_functiondef pg_get_keywords pg_get_partkeydef
pg_get_ruledef pg_get_serial_sequence pg_get_triggerdef pg_get_userbyid pg_is_in_recovery pg_last_wal_receive_lsn
pg_last_wal_replay_lsn pg_last_xact_replay_timestamp pg_partition_tree pg_postmaster_start_time pg_size_bytes
pg_table_is_visible pg_tablespace_size pg_type_is_visible pg_wal_lsn_diff shobj_description to_regclass to_regtype
current_schemas inet_client_addr inet_server_addr inet_server_port host masklen justify_days justify_hours
justify_interval make_timestamptz transaction_timestamp generate_subscripts array_fill array_replace num_nulls
jsonb_insert jsonb_path_query_array jsonb_path_query_first jsonb_to_record jsonb_to_recordset json_to_recordset
phraseto_tsquery setweight ts_headline ts_rank_cd word_similarity strict_word_similarity show_trgm unaccent
difference metaphone dmetaphone inet_aton inet_ntoa bin_to_uuid uuid_to_bin json_overlaps json_search json_depth
st_area st_asbinary st_asewkt st_asgeojson st_astext st_buffer st_centroid st_collect st_contains st_coveredby st_covers
st_crosses st_difference st_disjoint st_distance st_distance_sphere st_distancesphere st_dwithin st_envelope st_equals
st_extent st_geogfromtext st_geometrytype st_geomfromgeojson st_geomfromtext st_intersection st_intersects st_isempty
st_isvalid st_length st_makeenvelope st_makeline st_makepoint st_npoints st_overlaps st_perimeter st_point st_setsrid
st_simplify st_srid st_touches st_transform st_union st_within st_x st_y
"""
_PURE_FUNCTIONS = frozenset(_PURE_FUNCTION_NAMES.split())
_SEQUENCE_FUNCTIONS = frozenset({"nextval", "setval"})
_SIDE_EFFECT_FUNCTIONS = frozenset(
    {"set_config", "pg_terminate_backend", "pg_cancel_backend", "pg_reload_conf", "pg_notify", "pg_advisory_lock"}
    | {"lo_import", "lo_export", "lo_unlink", "dblink_exec", "get_lock", "release_lock", "load_extension", "writefile"}
)
# sqlglot has classes for these, but they reach files, models, or a table named by a string.
_EXTERNAL_ACCESS_PREFIXES = (
    "AI",
    "ML",
    "Read",
    "Predict",
    "DynamicIdentifier",
    "GenerateText",
    "GenerateTable",
    "GenerateEmbedding",
)


def classify_side_effect(node: exp.Expr) -> str | None:
    """Return "sequence", "acts" (another side effect) or "unknown" for `node`; None if it is pure."""
    if isinstance(node, exp.NextValueFor) or (isinstance(node, exp.Column) and node.name.lower() == "nextval"):
        return "sequence"
    if isinstance(node, exp.Operator | exp.TableFromRows) or type(node).__name__.startswith(_EXTERNAL_ACCESS_PREFIXES):
        return "unknown"
    if not isinstance(node, exp.Func):
        return None
    if _get_function_schema(node) not in ("", "pg_catalog"):
        return "unknown"
    if not isinstance(node, exp.Anonymous | exp.AnonymousAggFunc) or (name := node.name.lower()) in _PURE_FUNCTIONS:
        return None
    return "sequence" if name in _SEQUENCE_FUNCTIONS else "acts" if name in _SIDE_EFFECT_FUNCTIONS else "unknown"


def _get_function_schema(function: exp.Expr) -> str:
    """Return the lowercase schema that qualifies the call `function`: "" if none, "?" if it has no name."""
    parent = function.parent
    if isinstance(parent, exp.Dot) and parent.expression is function:
        return parent.this.name.lower() or "?"
    return parent.db.lower() if isinstance(parent, exp.Table) and parent.this is function else ""
