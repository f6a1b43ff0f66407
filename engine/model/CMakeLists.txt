baton_library(baton_model PUBLIC baton_backend baton_base PRIVATE PkgConfig::pcre2)

# Nothing else refers to an architecture's file, so its name is what puts it in the list.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_family.cc)
list(TRANSFORM families REPLACE "\\.cc$" "")
set(declarations "")
set(functions "")
foreach(family ${families})
  string(APPEND declarations "namespace ${family} {\nstd::span<const Architecture> Architectures();\n}\n")
  string(APPEND functions "${family}::Architectures, ")
endforeach()
configure_file(families.h.in generated/engine/model/families.h @ONLY)
target_include_directories(baton_model PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
