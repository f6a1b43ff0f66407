# baton_proto: C++ and gRPC code for every .proto in this folder, included by its path from here, as in
# "baton/cluster/v1/cluster.grpc.pb.h".
file(GLOB_RECURSE schemas CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

add_library(baton_proto STATIC)
foreach(schema ${schemas})
  string(REGEX REPLACE "\\.proto$" "" stem ${generated}/${schema})
  set(outputs ${stem}.pb.h ${stem}.pb.cc ${stem}.grpc.pb.h ${stem}.grpc.pb.cc)
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated}
            --grpc_out=${generated} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${schema}
    DEPENDS ${schema}
    COMMENT "Generating code for ${schema}"
    VERBATIM)
  if(schema MATCHES "^grpc/")
    # gRPC serves these itself, so only their descriptors are worth compiling.
    list(FILTER outputs EXCLUDE REGEX "\\.grpc\\.pb\\.")
  endif()
  target_sources(baton_proto PRIVATE ${outputs})
endforeach()

target_include_directories(baton_proto SYSTEM PUBLIC ${generated})
target_compile_options(baton_proto PRIVATE -w)
target_link_libraries(baton_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
baton_use_precompiled(baton_proto rpc)
