#include "engine/backend/cuda/cublas_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace baton::cuda {
namespace {

std::vector<std::string> ToolkitFolders() {
  std::vector<std::string> folders;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const char* folder = std::getenv(variable)) folders.emplace_back(folder);
  }
  folders.insert(folders.end(),
                 {"/usr/local/cuda", absl::StrCat("/usr/local/cuda-", CUBLAS_VER_MAJOR), "/opt/cuda"});
  return folders;
}

absl::StatusOr<void*> OpenLibrary() {
  constexpr int kFlags = RTLD_LAZY | RTLD_LOCAL;
  const std::string name = absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR);
  if (void* library = dlopen(name.c_str(), kFlags)) return library;
  const std::string reason = dlerror();

  const std::vector<std::string> folders = ToolkitFolders();
  for (const std::string& folder : folders) {
    for (const char* subfolder : {"/lib64/", "/lib/"}) {
      if (void* library = dlopen(absl::StrCat(folder, subfolder, name).c_str(), kFlags)) return library;
    }
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "cannot load cuBLASLt (", reason, "), also not from ", absl::StrJoin(folders, ", "), "; install CUDA ",
      CUBLAS_VER_MAJOR, "'s cuBLAS, and name its folder in CUDA_HOME or LD_LIBRARY_PATH"));
}

template <typename Function>
absl::Status Find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("the installed cuBLASLt lacks ", name, "; upgrade it"));
}

absl::StatusOr<CublasLibrary> Load() {
  ABSL_ASSIGN_OR_RETURN(void* library, OpenLibrary());
  CublasLibrary functions;
#define BATON_FIND(name) ABSL_RETURN_IF_ERROR(Find(library, "cublasLt" #name, functions.name));
  BATON_CUBLAS_FUNCTIONS(BATON_FIND)
#undef BATON_FIND
  return functions;
}

}  // namespace

absl::Status CublasLibrary::Check(cublasStatus_t status, std::string_view doing) const {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("cuBLASLt failed while ", doing, ": ", GetStatusString(status)));
}

absl::StatusOr<const CublasLibrary*> LoadCublas() {
  static const absl::NoDestructor<absl::StatusOr<CublasLibrary>> kLibrary(Load());
  ABSL_RETURN_IF_ERROR(kLibrary->status());
  return &kLibrary->value();
}

}  // namespace baton::cuda
