"""A Django application, for the comparison with django-pghistory."""
