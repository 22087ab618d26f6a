from wagtail.models import Page


class NewsPage(Page):
    pass
