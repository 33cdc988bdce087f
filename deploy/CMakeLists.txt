# What `cmake --install` and the Debian package hold.
include(CMakePackageConfigHelpers)

set(programs hpd hpctl hptrain hpbench)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hpd)

file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(hptrain hpbench PROPERTIES INSTALL_RPATH $ORIGIN/${libraries_from_programs})
install(TARGETS hpclient ${programs} EXPORT hpd INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ../client/include/hp TYPE INCLUDE)

# Both find the library from where they lie, so the tree may be moved.
install(EXPORT hpd NAMESPACE hpd:: FILE hpd-config.cmake DESTINATION ${package_folder})
write_basic_package_version_file(hpd-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hpd-config-version.cmake DESTINATION ${package_folder})
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})
configure_file(hpclient.pc.in hpclient.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/hpclient.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(FILES systemd/hpd.service systemd/hpd-worker@.service DESTINATION lib/systemd/system)
install(FILES systemd/sysusers.conf RENAME hpd.conf DESTINATION lib/sysusers.d)

# Of the files that the pages link to, only the examples are installed beside them.
file(GLOB manual CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ../README.md ../docs/*)
foreach(page ${manual})
    file(READ ../${page} text)
    string(REGEX REPLACE "(]\\([./]*)(client/examples|deploy/[a-z]+)/" "\\1examples/" text "${text}")
    string(REGEX REPLACE "\\[([^]]*)]\\(\\.\\./(client|common|proto|tests)/[^)]*\\)" "\\1" text "${text}")
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/manual/${page} "${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../${page})
endforeach()
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/manual/ TYPE DOC)
install(FILES hpd.conf authorized_keys systemd/example.conf slurm/train.sbatch kubernetes/job.yaml
    DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
install(DIRECTORY ../client/examples/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)

find_package(Python3 QUIET COMPONENTS Interpreter)
if(Python3_FOUND)
    file(GLOB headers CONFIGURE_DEPENDS ../client/include/hp/*.h)
    add_custom_command(
        OUTPUT ${PROJECT_BINARY_DIR}/api.md
        COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/reference.py ${PROJECT_BINARY_DIR}/api.md
        DEPENDS reference.py ${headers}
        VERBATIM)
    add_custom_target(reference ALL DEPENDS ${PROJECT_BINARY_DIR}/api.md)
    install(FILES ${PROJECT_BINARY_DIR}/api.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/docs)
endif()

foreach(program ${programs})
    install(FILES completion.bash RENAME ${program}
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endforeach()

# The manual pages are made from what the programs say of themselves.
if(NOT CMAKE_CROSSCOMPILING)
    set(pages hpd.8 hpctl.1 hptrain.1 hpbench.1)
    foreach(page ${pages})
        cmake_path(GET page STEM program)
        string(REGEX MATCH "[0-9]$" section ${page})
        add_custom_command(
            OUTPUT ${page}
            COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/man/make-page $<TARGET_FILE:${program}> ${page}
            DEPENDS ${program} man/make-page man/${program}.roff
            VERBATIM)
        install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
    endforeach()
    add_custom_target(manual_pages ALL DEPENDS ${pages})
endif()

# Only the package has these: dpkg keeps an operator's changes to them, and a plain install would not.
install(FILES hpd.conf authorized_keys DESTINATION /etc/hpd COMPONENT settings EXCLUDE_FROM_ALL)
install(FILES systemd/example.conf DESTINATION /etc/hpd/workers COMPONENT settings EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} hpd ALL / ${PROJECT_BINARY_DIR} hpd settings /)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The hpd project")
set(CPACK_PACKAGE_DESCRIPTION
    "The daemon hpd, the library libhpclient with its headers, and the programs\nhpctl, hptrain and hpbench.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "libopenblas0-pthread, procps, systemd | systemd-standalone-sysusers | systemd-sysusers")
# The libraries that are loaded for data files and the hub do not show in the programs' dependencies.
string(PREPEND CPACK_DEBIAN_PACKAGE_DEPENDS "libarchive13, libcsv3, libsnappy1v5, libzstd1, ")
string(PREPEND CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libcurl4, libssl3, ")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst prerm postrm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)
