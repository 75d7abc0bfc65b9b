"""Render a replay as one self-contained HTML file.

`contents.ReportData` collects the results, `details` formats each entry, and `document.render_report` embeds both in
the page whose sources are in `page/`.
"""
