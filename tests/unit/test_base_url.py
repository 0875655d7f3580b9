from hypothesis import given
from hypothesis import strategies as st
from mitmproxy import http

from reasoning_relay.base_url import BadUrl, provider_url_in


@given(st.sampled_from(["/http://", "/https:/", "/HTTPS://"]), st.text("ab1.:/[]@?#%\\ \n-é", max_size=14))
def test_a_url_is_refused_or_leads_to_the_host_that_its_host_header_names(start, rest):
    try:
        found = provider_url_in(start + rest)
    except BadUrl:
        return
    as_by_proxy = http.Request.make("GET", found.origin + "/")
    assert (found.host, found.port) == (as_by_proxy.host, as_by_proxy.port)
    assert found.target.startswith("/") and rest.endswith(found.target[1:])
