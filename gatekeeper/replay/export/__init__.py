"""Export replayed decisions as OTLP spans (`sessions.emit_spans`, `delivery.SpanSender`) or CSV (`table.write_csv`)."""
