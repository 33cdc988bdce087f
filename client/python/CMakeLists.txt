# What the wheel has beside the Python sources. A wheel cannot hold links.
install(FILES $<TARGET_FILE:hpclient> DESTINATION hpclient/lib)
install(TARGETS hpd hpctl DESTINATION hpclient/bin)
install(TARGETS hpd hpctl DESTINATION ${SKBUILD_SCRIPTS_DIR})
