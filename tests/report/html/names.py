def hostile(what):
    """Unescaped, it would end an attribute, a script or the title, and add an element or fill a template."""
    return f"{what}\"'></script></title><script class=injected>a&amp;b</script>{{{{7*7}}}}"
