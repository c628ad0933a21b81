"""A Django site with 500 pages behind Django's own login. Run as: members.py PORT"""

import sys

import django
from django.conf import settings

FORM = '<form method="post">{% csrf_token %}{{ form.as_p }}<button>Log in</button></form>'
settings.configure(
    SECRET_KEY="only for this test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    LOGIN_REDIRECT_URL="/welcome",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db", "OPTIONS": {"timeout": 60}}},
    SESSION_ENGINE="django.contrib.sessions.backends.file",
    SESSION_FILE_PATH="sessions",
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "OPTIONS": {"loaders": [("django.template.loaders.locmem.Loader", {"registration/login.html": FORM})]},
        }
    ],
)
django.setup()

from django.contrib.auth import logout  # noqa: E402
from django.contrib.auth.decorators import login_required, permission_required  # noqa: E402
from django.contrib.auth.models import User  # noqa: E402
from django.contrib.auth.views import LoginView  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.http import HttpResponse  # noqa: E402
from django.shortcuts import redirect  # noqa: E402
from django.urls import path  # noqa: E402


def page(request, number=0):
    links = [f"/page/{child}" for child in range(10 * number + 1, 10 * number + 11) if child < 500]
    links += ["/accounts/login/", "/accounts/logout/"]
    return HttpResponse(f"<title>Page {number}</title>" + "".join(f'<a href="{link}">more</a>' for link in links))


def product(request, number):
    """It is public, and nothing but its price shows who is asking."""
    price = (80 if request.user.is_authenticated else 100) + number % 10
    return HttpResponse(f'<title>Product {number}</title><p class="price">{price}</p>')


def leave(request):
    logout(request)
    return redirect("/accounts/login/")


urlpatterns = [
    path("accounts/login/", LoginView.as_view()),
    path("accounts/logout/", leave),
    path("bye", leave),
    path("product/<int:number>", product),
    path("welcome", login_required(page)),
    path("page/<int:number>", login_required(page)),
    path("staff/<int:number>", permission_required("auth.add_user")(page)),
]

call_command("migrate", verbosity=0)
User.objects.create_user("ann", password="correct horse")
call_command("runserver", f"127.0.0.1:{sys.argv[1]}", use_reloader=False, skip_checks=True)
