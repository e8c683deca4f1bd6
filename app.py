"""RaSTEER Explorer's navigation. Start it with `rasteer` or `streamlit run app.py`."""

import streamlit as st

from rasteer_core.dashboard.frame import run_page, server_lifespan


def main() -> None:
    st.set_page_config(page_title="RaSTEER Explorer", layout="wide")
    pages = [
        st.Page("pages/explain.py", title="Explain", default=True),
        st.Page("pages/components.py", title="Components"),
        st.Page("pages/steer.py", title="Steer"),
        st.Page("pages/experiments.py", title="Experiments"),
        st.Page("pages/learn.py", title="Learn"),
    ]
    page = st.navigation(pages, position="top")
    run_page(page.run, needs_model=page.title in ("Explain", "Steer"))


if __name__ == "__main__":  # as Streamlit's AppTest runs it
    main()
else:
    app = st.App(main, lifespan=server_lifespan)
