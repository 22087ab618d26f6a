from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, User

from everwas.django import HistoryAdmin
from shop.models import Book, Customer, Order, Product


class OrderInline(admin.TabularInline):
    model, extra = Order, 0


@admin.register(Product, Book)
class ProductAdmin(HistoryAdmin, admin.ModelAdmin):
    inlines = (OrderInline,)


@admin.register(Customer)
class CustomerAdmin(HistoryAdmin, admin.ModelAdmin):
    """Other staff see only the north, and cannot move a customer."""

    def get_queryset(self, request):
        return super().get_queryset(request).filter(**{} if request.user.is_superuser else {"region": "north"})

    def get_readonly_fields(self, request, obj=None):
        return () if request.user.is_superuser else ("region",)


admin.site.unregister([Group, User])
admin.site.register(Group, type("UntrackedAdmin", (HistoryAdmin, admin.ModelAdmin), {}))
admin.site.register(User, type("UserHistoryAdmin", (HistoryAdmin, UserAdmin), {}))
