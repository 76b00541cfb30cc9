# Shortens the time that llama.cpp takes to compile. It builds the same without this file.

# llama-cpp-2 always asks for the helpers of llama.cpp's own programs, of which we link nothing.
set(LLAMA_BUILD_COMMON OFF CACHE BOOL "" FORCE)

# mtmd has a short file for each kind of projector, and each reads the same long headers.
function(compile_projectors_together)
    if(TARGET mtmd)
        get_target_property(folder mtmd SOURCE_DIR)
        file(GLOB others "${folder}/*.cpp")
        set_source_files_properties(${others} TARGET_DIRECTORY mtmd PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
        set_target_properties(mtmd PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 24)
    endif()
endfunction()

if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
    cmake_language(DEFER CALL compile_projectors_together)
endif()
