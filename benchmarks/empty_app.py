"""A Streamlit app that only echoes a slider: the least that a slider can cost."""

import streamlit as st

value = st.slider("Top-k", 0, 60)
st.html(f'<p class="lead">Steering {value} components</p>')
