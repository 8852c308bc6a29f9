"""Pictures, charts and HTML, from arrays and from the values that a template is given."""
